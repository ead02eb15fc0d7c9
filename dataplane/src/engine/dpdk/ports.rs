//! The engine's ports, as the switch's monitor sees them.

use std::cell::RefCell;
use std::net::UdpSocket;

use wiresum_netio::dpdk::{KernelCopies, Monitor};
use wiresum_netio::{Interface, SocketLosses, Topology};
use wiresum_protocol::switch::Counters;
use wiresum_protocol::wire::status::PortStatus;

use crate::Error;
use crate::engine::addresses::AddressTable;
use crate::engine::monitor::EnginePorts;

pub struct DpdkPorts {
    pub monitor: RefCell<Monitor>,
    pub addresses: AddressTable,
    /// The interfaces whose frames both the engine and the kernel get.
    pub copied: Vec<Interface>,
    /// The kernel's sockets on the switch's UDP ports, and what they now discard.
    pub sockets: Vec<UdpSocket>,
    pub copies: KernelCopies,
    pub socket_losses: Option<SocketLosses>,
}

impl EnginePorts for DpdkPorts {
    fn sync(&mut self, network: &Topology) -> Result<(), Error> {
        self.addresses.sync(network);
        let copies = KernelCopies::of(&self.copied, network);
        if !self.copied.is_empty() && copies != self.copies {
            let mut sockets = self.sockets.iter();
            let filtered = sockets.try_for_each(|socket| copies.discard_at(socket));
            filtered.map_err(|error| {
                Error::Device(format!("cannot filter the switch's socket: {error}"))
            })?;
            self.copies = copies;
        }
        Ok(())
    }

    fn losses(&self) -> Counters {
        let mut losses = self.monitor.borrow_mut().losses();
        if let Some(socket) = &self.socket_losses {
            losses += socket.read();
        }
        losses
    }

    fn status(&self) -> Vec<PortStatus> {
        self.monitor.borrow().ports().collect()
    }
}
