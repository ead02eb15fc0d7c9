//! What a SwitchML rank does beside the data path: its address, and its controller's gRPC.

mod enrolment;
#[cfg(feature = "switchml")]
mod rendezvous;

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_protocol::switchml::WORKER_PORT;

use crate::Config;
pub use crate::config::{SOURCE_VARIABLE, check_switchml_job as check_job};
pub(crate) use enrolment::Enrolment;
#[cfg(feature = "switchml")]
pub(crate) use rendezvous::enrol;

#[cfg(not(feature = "switchml"))]
pub(crate) fn enrol<P>(
    _: &Config,
    _: [SocketAddrV4; 2],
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

/// `routed` is the source address of the route to the switch.
pub(crate) fn local_address(
    config: &Config,
    switch: SocketAddrV4,
    routed: Ipv4Addr,
) -> SocketAddrV4 {
    let default = match routed.is_loopback() {
        true => loopback_address(switch, config.rank),
        false => routed,
    };
    SocketAddrV4::new(config.source_address.unwrap_or(default), WORKER_PORT)
}

pub(crate) fn describe_port_error(error: &wiresum_netio::Error, local: SocketAddrV4) -> String {
    match error {
        wiresum_netio::Error::Io { source, .. } if source.kind() == ErrorKind::AddrInUse => {
            format!(
                "UDP port {WORKER_PORT}, which a switchml rank must have, is taken at {}; an address \
                 has room for one rank of one job, so close its other group first",
                local.ip()
            )
        }
        error => error.to_string(),
    }
}
