//! A rank of a SwitchML job, behind the same [`Group`] as a native one.

mod link;
mod setup;

use std::env;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};

use crate::line::{Line, Refusal};
use crate::{Config, Error, Group, Transport};
use wiresum_netio::{AfXdpPort, Interface, Port, UdpPort};
use wiresum_protocol::switchml::{MAX_WORKERS, WORKER_PORT};

use link::Link;
use setup::Meeting;

/// Names the address that a rank sends from, where its host has several.
pub const SOURCE_VARIABLE: &str = "WIRESUM_SOURCE_ADDRESS";

pub(crate) fn join(config: &Config) -> Result<Group, Error> {
    Group::join_over(config, |switch| {
        let text = env::var(SOURCE_VARIABLE)
            .ok()
            .filter(|text| !text.is_empty());
        let parse = |text: String| {
            let bad = |_| {
                Refusal::Usage(format!(
                    "{SOURCE_VARIABLE}: {text:?} is not an IPv4 address"
                ))
            };
            text.parse().map_err(bad)
        };
        open(
            config,
            switch,
            config.source_address.or(text.map(parse).transpose()?),
        )
    })
}

/// An address for `rank` on loopback that no rank of another switch on this host has.
pub fn loopback_address(switch: SocketAddrV4, rank: usize) -> Ipv4Addr {
    let [high, low] = switch.port().to_be_bytes();
    Ipv4Addr::new(127, high, low, rank as u8 + 1)
}

/// Refuses a job that SwitchML has no room for.
pub fn check_job(ranks: usize, has_key: bool) -> Result<(), String> {
    if ranks > MAX_WORKERS {
        Err(format!(
            "a switchml job has {MAX_WORKERS} ranks at most, not {ranks}"
        ))
    } else if has_key {
        Err("switchml has no key: its packets and its controller take anyone; leave --key-file and \
             WIRESUM_KEY_FILE out"
            .to_owned())
    } else {
        Ok(())
    }
}

fn open(
    config: &Config,
    switch: SocketAddrV4,
    source: Option<Ipv4Addr>,
) -> Result<Box<dyn Line>, Refusal> {
    check_job(config.world_size, config.key_file.is_some()).map_err(Refusal::Usage)?;
    let interface = config.interface.as_deref();
    let source = match source {
        Some(source) => source,
        None => *UdpPort::open(switch, interface)
            .map_err(failed)?
            .local_address()
            .ip(),
    };
    let mac = match interface {
        Some(name) => Interface::by_name(name).and_then(|interface| interface.mac()),
        None => Interface::mac_of(source),
    };
    let (mac, local) = (mac.map_err(failed)?, SocketAddrV4::new(source, WORKER_PORT));
    let meeting = Meeting::open(config, switch, source, mac)?;
    match config.transport {
        Transport::Udp => start(
            UdpPort::open_from(local, switch, interface),
            &meeting,
            config,
        ),
        Transport::AfXdp => start(
            AfXdpPort::open_from(local, switch, interface),
            &meeting,
            config,
        ),
    }
}

/// A rank whose port did not open still meets the others, so that all fail at once and know why.
fn start(
    port: Result<impl Port + 'static, wiresum_netio::Error>,
    meeting: &Meeting,
    config: &Config,
) -> Result<Box<dyn Line>, Refusal> {
    let port = port.map_err(|error| match error {
        wiresum_netio::Error::Io { source, .. } if source.kind() == ErrorKind::AddrInUse => format!(
            "UDP port {WORKER_PORT}, which a switchml rank must have, is taken at {}; an address \
             has room for one rank",
            meeting.source
        ),
        error => error.to_string(),
    });
    let (port, session) = meeting.hold(port).map_err(Refusal::Setup)?;
    let link = Link::open(port, session, config).map_err(Refusal::Setup)?;
    Ok(Box::new(link))
}

fn failed(error: wiresum_netio::Error) -> Refusal {
    Refusal::Setup(error.to_string())
}
