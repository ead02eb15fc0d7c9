//! What a SwitchML rank does beside the data path: its address, and its controller's gRPC.

#[cfg(feature = "switchml")]
mod controller;
mod enrolment;
#[cfg(feature = "switchml")]
mod rendezvous;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_netio::UdpPort;
use wiresum_protocol::switchml::WORKER_PORT;

pub use crate::config::check_switchml_job as check_job;
use crate::{Config, Transport};
#[cfg(feature = "switchml")]
pub(crate) use controller::enrol;
pub(crate) use enrolment::Enrolment;

#[cfg(not(feature = "switchml"))]
pub(crate) fn enrol<P>(
    _: &Config,
    _: [SocketAddrV4; 2],
    _: Option<[u8; 6]>,
    _: Result<P, String>,
    _: &mut dyn FnMut() -> bool,
) -> Result<(P, Enrolment), crate::Error> {
    Err(crate::Error::usage("this build does not speak switchml"))
}

/// An address for `rank` on loopback that no rank of another switch on this host has.
pub fn loopback_address(switch: SocketAddrV4, rank: usize) -> Ipv4Addr {
    let [high, low] = switch.port().to_be_bytes();
    Ipv4Addr::new(127, high, low, (rank as u8).wrapping_add(1))
}

/// Where this rank is to open its port, which a rank left waiting there is first made to give up.
///
/// With DPDK the address may be left unspecified, as the kernel's routes need not apply to its port.
pub(crate) fn local_address(
    config: &Config,
    switch: SocketAddrV4,
) -> Result<SocketAddrV4, wiresum_netio::Error> {
    let address = match config.source_address {
        Some(address) => address,
        None if config.transport == Transport::Dpdk => Ipv4Addr::UNSPECIFIED,
        None => match *UdpPort::open(switch, config.interface.as_deref())?
            .local_address()
            .ip()
        {
            routed if routed.is_loopback() => loopback_address(switch, config.rank),
            routed => routed,
        },
    };
    let local = SocketAddrV4::new(address, WORKER_PORT);
    #[cfg(feature = "switchml")]
    controller::vacate(config, local, switch);
    Ok(local)
}

pub(crate) fn describe_port_error(error: &wiresum_netio::Error, local: SocketAddrV4) -> String {
    match error {
        wiresum_netio::Error::Io { source, .. } if source.kind() == ErrorKind::AddrInUse => {
            format!(
                "UDP port {WORKER_PORT}, which a switchml rank must have, is taken at {}; an address \
                 has room for one rank of one job, so close its other group, or end the rank that is left of an earlier launch",
                local.ip()
            )
        }
        error => error.to_string(),
    }
}
