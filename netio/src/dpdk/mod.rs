//! DPDK ports, on the system's libdpdk, which is loaded when the first is opened.

mod eal;
mod error;
mod packet;
mod port;
mod queues;
mod shim;

use std::io;
use std::sync::Arc;

pub use error::Error;
pub use packet::{discard_copies, refuse_merging};
pub use port::Link;
pub use queues::Queues;

use crate::{Interface, allowed_cpus};
use eal::Eal;
use port::Port;
use shim::Shim;

/// The release of DPDK that this machine has, such as "DPDK 22.11.11", or how to get one.
pub fn version() -> Result<String, Error> {
    // SAFETY: the call returns a static string.
    Ok(unsafe { shim::text((Shim::get()?.version)()) })
}

/// Started ports. They close when this and all its [`Queues`] have been dropped.
pub struct Ports {
    opened: Arc<Opened>,
    cpus: Vec<usize>,
}

impl Ports {
    /// Opens the ports that `eal_arguments` name, on the cores that they name, and a
    /// `net_af_packet` port on each of `interfaces`. With no arguments the cores are the calling
    /// thread's.
    pub fn open(
        eal_arguments: &[String],
        interfaces: &[Interface],
        max_threads: usize,
    ) -> Result<Ports, Error> {
        let mut opened = Opened {
            shim: Shim::get()?,
            ports: Vec::new(),
        };
        // Declared second, so that on an error it is released before `opened` needs it to close.
        let eal = Eal::start(eal_arguments)?;
        let (mut cpus, found) = match eal_arguments {
            [] => (allowed_cpus().unwrap_or_else(|_| eal.cpus()), Vec::new()),
            _ => (eal.cpus(), Port::unclaimed(&eal)),
        };
        cpus.truncate(max_threads);
        for id in found {
            opened.ports.push(Port::claim(&eal, id)?);
        }
        let queues = interfaces
            .iter()
            .map(Interface::receive_queues)
            .max()
            .unwrap_or(1) as usize;
        for interface in interfaces {
            let port = Port::plug(&eal, interface, queues.min(cpus.len()))?;
            opened.ports.push(port);
        }
        // Each thread needs a send queue of its own on every port.
        let counts = opened.ports.iter().map(|port| port.queues_for(cpus.len()));
        cpus.truncate(counts.min().ok_or(Error::NoPort)?);
        for port in &mut opened.ports {
            port.start(&eal, port.queues_for(cpus.len()))?;
        }
        let opened = Arc::new(opened);
        Ok(Ports { opened, cpus })
    }

    /// In the order in which [`Queues`] numbers the ports.
    pub fn links(&self) -> Vec<Link> {
        let ports = self.opened.ports.iter();
        ports.map(|port| port.link.clone()).collect()
    }

    /// On ports shared with the kernel, asks for no UDP but that to `udp_port`, and no TCP.
    pub fn filter(&self, udp_ports: [u16; 2]) -> io::Result<()> {
        let mut sockets = self.opened.ports.iter().flat_map(|port| &port.sockets);
        sockets.try_for_each(|socket| packet::pass_only(socket, udp_ports))
    }

    /// Each thread's queues, with the CPU for that thread.
    pub fn split(self) -> Vec<(Queues, usize)> {
        let share = |(index, &cpu)| (Queues::new(&self.opened, index, self.cpus.len()), cpu);
        (0..).zip(&self.cpus).map(share).collect()
    }
}

struct Opened {
    shim: &'static Shim,
    ports: Vec<Port>,
}

impl Drop for Opened {
    fn drop(&mut self) {
        if self.ports.is_empty() {
            return;
        }
        let eal = Eal::start(&[]).expect("there are ports, so the EAL has started");
        for port in self.ports.drain(..) {
            // SAFETY: whatever polls a port or holds its buffers also holds `self`.
            unsafe { port.close(&eal) };
        }
    }
}
