//! The engines. Each is a data plane for the control plane to drive, and some threads that poll.

mod addresses;
pub mod afxdp;
pub mod bare;
pub mod dpdk;
mod frame_checks;
mod frame_io;
pub mod monitor;
mod mpitofino;
mod roce;
pub mod udp;
pub mod xdp;
pub mod xdp_reflector;

use std::collections::BTreeSet;
use std::net::SocketAddrV4;

use wiresum_netio::{Interface, Topology};
use wiresum_protocol::switch::Dataplane;

use self::frame_checks::FrameChecks;
use self::monitor::EnginePorts;
use self::mpitofino::MpiTofino;
use crate::poller::Poller;
use crate::{Config, Error};

/// An engine with its ports open.
pub struct OpenEngine {
    pub address: SocketAddrV4,
    /// Of a port that the engine has taken from the kernel.
    #[cfg_attr(not(feature = "switchml"), allow(dead_code))]
    pub mac: Option<[u8; 6]>,
    pub dataplane: Box<dyn Dataplane + Send>,
    pub checks: FrameChecks,
    pub mpitofino: Option<MpiTofino>,
    /// The first also runs the control plane's timers, and sends their messages.
    pub pollers: Vec<Poller>,
    /// The switch stops if one of these disappears.
    pub interfaces: Vec<Interface>,
    /// It also holds whatever must last as long as the switch, such as attachments.
    pub ports: Box<dyn EnginePorts>,
}

/// Those that were named, or else the one with the listening address.
fn interfaces(config: &Config) -> Result<Vec<Interface>, Error> {
    let address = *config.listen.ip();
    if config.interfaces.is_empty() {
        return match address.is_unspecified() || address.is_loopback() {
            true => Err(Error::NoInterface),
            false => Ok(vec![Interface::by_address(address).map_err(Error::device)?]),
        };
    }
    let names: BTreeSet<_> = config.interfaces.iter().collect();
    names
        .into_iter()
        .map(|name| Interface::by_name(name).map_err(Error::device))
        .collect()
}

/// Where XDP meets the frames of those: on what a VLAN is on.
pub fn xdp_ports(config: &Config, network: &Topology) -> Result<Vec<Interface>, Error> {
    let mut ports = Vec::new();
    for interface in interfaces(config)? {
        let (port, _) = network.port_below(&interface).map_err(Error::device)?;
        if !ports.contains(&port) {
            ports.push(port);
        }
    }
    Ok(ports)
}
