//! A private network on this machine: a namespace for each worker and one for the switch.

mod builder;
mod faults;
mod namespace;
mod setup;
mod tool;

use std::net::Ipv4Addr;
use std::path::PathBuf;

use crate::{Error, Loss, Rate};
pub use faults::{FaultCounts, FaultInjector};
pub(crate) use namespace::Namespace;
use tool::TC;

/// The hosts share one /24.
const MAX_WORKERS: usize = 253;

/// The shape of a [`Network`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Layout {
    pub workers: usize,
    /// The workers share a bridge and one link to the switch. Otherwise the switch has a port for
    /// each worker, and a bridge over those ports holds its address.
    pub single_nic: bool,
    /// Receive and transmit queues of every veth.
    pub queues: usize,
    pub mtu: u32,
    /// On each worker's link, each way.
    pub loss: Loss,
    /// Of each worker's link, each way.
    pub rate: Option<Rate>,
    /// Of the one link to the switch, each way. It implies `single_nic`.
    pub switch_rate: Option<Rate>,
}

impl Layout {
    /// A port for each worker, one queue, an MTU of 1500, and no loss or limit.
    pub fn new(workers: usize) -> Layout {
        Layout {
            workers,
            single_nic: false,
            queues: 1,
            mtu: 1500,
            loss: Loss::NONE,
            rate: None,
            switch_rate: None,
        }
    }
}

/// Hosts that reach each other and nothing else. The kernel removes them once this is dropped and
/// no thread, process or socket is left inside.
///
/// ```no_run
/// use std::net::UdpSocket;
/// use wiresum_lab::{Layout, Network};
///
/// let network = Network::build(&Layout::new(2))?;
/// let socket = network.worker(0).run(|| UdpSocket::bind("0.0.0.0:0"))??;
/// socket.send_to(b"hello", (network.switch().address(), 9471))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Network {
    switch: Host,
    workers: Vec<Host>,
    /// Namespaces that only forward. Nothing else keeps them alive.
    transit: Vec<Namespace>,
    /// Whether the first of them holds the bridge.
    has_fabric: bool,
}

impl Network {
    /// Needs root, `ip` and `ethtool`, and `tc` and `nft` for loss or a rate.
    pub fn build(layout: &Layout) -> Result<Network, Error> {
        if !(1..=MAX_WORKERS).contains(&layout.workers) {
            return Err(Error::Invalid(format!(
                "a network holds 1 to {MAX_WORKERS} workers, not {}",
                layout.workers
            )));
        }
        builder::build(layout)
    }

    /// The switch and one worker on a single veth pair, with no bridge. The switch also finds the
    /// addresses that follow the worker's there, `addresses` in all, as a load generator needs.
    pub fn back_to_back(addresses: u8) -> Result<Network, Error> {
        builder::back_to_back(&Layout::new(MAX_WORKERS.min(addresses.into())))
    }

    pub fn switch(&self) -> &Host {
        &self.switch
    }

    /// # Panics
    /// If the network has no such worker.
    pub fn worker(&self, rank: usize) -> &Host {
        &self.workers[rank]
    }

    /// In rank order.
    pub fn workers(&self) -> &[Host] {
        &self.workers
    }

    /// How many packets have found the queue of a limited link full.
    pub fn dropped(&self) -> Result<u64, Error> {
        let mut total = 0;
        for namespace in &self.transit {
            let text = namespace.run(|| TC.run(&["-statistics", "qdisc", "show"], ""))??;
            let counts = text.split("(dropped ").skip(1);
            let count = |rest: &str| rest.split(',').next()?.parse::<u64>().ok();
            total += counts.filter_map(count).sum::<u64>();
        }
        Ok(total)
    }

    /// Runs `work` in the namespace of the bridge, `br0`. With a single NIC, its port `uplink` sees
    /// all of the switch's frames, even those that bypass the kernel at both ends.
    pub fn at_bridge<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        match self.has_fabric {
            true => self.transit[0].run(work),
            false => self.switch.run(work),
        }
    }
}

/// A worker's or the switch's place in a [`Network`].
#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) namespace: Namespace,
    address: Ipv4Addr,
    interfaces: Vec<String>,
}

impl Host {
    /// A host in no network. The caller gives it `interface`, and gives that `address`.
    pub fn unconnected(address: Ipv4Addr, interface: &str) -> Result<Host, Error> {
        Ok(Host {
            namespace: Namespace::new()?,
            address,
            interfaces: vec![interface.to_owned()],
        })
    }

    pub fn address(&self) -> Ipv4Addr {
        self.address
    }

    /// The MAC address that goes with that.
    pub fn mac(&self) -> [u8; 6] {
        builder::mac_bytes(self.address)
    }

    /// The veths on which its packets arrive, which is where an XDP program belongs.
    pub fn interfaces(&self) -> &[String] {
        &self.interfaces
    }

    /// Runs `work` on a new thread inside this host and waits for it. Sockets, threads and
    /// processes that it makes stay inside. `/sys/class/net` still shows the machine's own devices.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T, Error> {
        self.namespace.run(work)
    }

    /// Moves the calling thread into this host for good.
    pub fn enter(&self) -> Result<(), Error> {
        self.namespace.enter()
    }

    /// A file for `nsenter --net=`, valid while this host is held.
    pub fn namespace_path(&self) -> PathBuf {
        self.namespace.path().into()
    }
}
