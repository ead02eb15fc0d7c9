//! What SwitchML's controller service asks of a switch: to enrol a worker, and where that sends.

mod controller;
mod rendezvous;

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_netio::{Interface, UdpPort, local_addresses};
use wiresum_protocol::switch::{Enrolment, Limits, Peer, Rejection};
use wiresum_protocol::switchml::WORKER_PORT;

use crate::poller::{ControlPlane, SwitchState};
use crate::{Config, Engine, Error};
pub(crate) use controller::Controller;
pub use rendezvous::Rendezvous;

/// What an enrolled worker is updated.
#[derive(Clone, Copy, Debug)]
pub struct SessionInfo {
    /// SwitchML's own clients use no ARP: they send their frames to these two.
    pub mac: [u8; 6],
    pub address: Ipv4Addr,
    pub limits: Limits,
}

/// Where a switch is found.
#[derive(Clone, Copy)]
pub(crate) struct SwitchAddress {
    pub engine: Engine,
    pub listen: Ipv4Addr,
    /// Of a port that the kernel does not know.
    pub mac: Option<[u8; 6]>,
}

/// Refuses the options that SwitchML has no room for.
pub(crate) fn check(config: &Config) -> Result<(), Error> {
    let problem = if config.key_file.is_some() {
        "switchml has no key: its packets and its controller take anyone; give --open in place of \
         the key, and keep the switch on a network that you trust"
    } else if config.upstream.is_some() {
        "switchml cannot be stacked: its packets have no way to pass a partial sum on; leave \
         --upstream out"
    } else {
        return Ok(());
    };
    Err(Error::Invalid(problem.to_owned()))
}

pub(crate) fn enrol(
    core: &SwitchState,
    us: SwitchAddress,
    worker: &Enrolment,
) -> Result<SessionInfo, Rejection> {
    let (mac, address) = us.seen_from(worker.address).map_err(Rejection::Unable)?;
    let ControlPlane { control, dataplane } = &mut *core.control_plane();
    control.enrol(core.origin.elapsed(), worker, &mut **dataplane)?;
    Ok(SessionInfo {
        mac,
        address,
        limits: dataplane.limits(),
    })
}

impl SwitchAddress {
    fn seen_from(self, worker: Ipv4Addr) -> Result<([u8; 6], Ipv4Addr), String> {
        let text = |error: wiresum_netio::Error| error.to_string();
        let own = local_addresses().map_err(text)?;
        let is_local = worker.is_loopback() || own.iter().any(|&(_, address)| address == worker);
        if is_local && matches!(self.engine, Engine::Xdp | Engine::AfXdp) {
            let peer = Peer::new(SocketAddrV4::new(worker, WORKER_PORT), worker);
            return Err(wiresum_ebpf::missed_program(peer));
        }
        let address = match self.listen.is_unspecified() {
            // Connecting sends nothing, and shows which of our addresses the route has.
            true => UdpPort::open(SocketAddrV4::new(worker, WORKER_PORT), None)
                .map(|port| *port.local_address().ip())
                .map_err(|_| format!("the switch has no route to {worker}"))?,
            false => self.listen,
        };
        let mac = match self.mac {
            Some(mac) => mac,
            None => Interface::mac_of(address).map_err(text)?,
        };
        Ok((mac, address))
    }
}
