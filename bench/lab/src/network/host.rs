//! One host of a network.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use super::Namespace;
use crate::Error;

/// A worker's or the switch's host in a [`Network`](super::Network).
#[derive(Clone, Debug)]
pub struct Host {
    pub(crate) namespace: Namespace,
    pub(super) address: Ipv4Addr,
    pub(super) interfaces: Vec<String>,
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
        mac_bytes(self.address)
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

pub(super) fn mac_bytes(address: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = address.octets();
    [2, 0, a, b, c, d]
}
