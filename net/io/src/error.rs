//! Why a port or an interface cannot be used.

use std::io;
use std::net::Ipv4Addr;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Io {
        action: &'static str,
        source: io::Error,
    },
    #[error("there is no interface {0:?}; `ip link` lists them")]
    NoSuchInterface(String),
    #[error("{0} is down; bring it up with `ip link set {0} up`")]
    InterfaceDown(String),
    /// A NIC as it is set now, with the fix.
    #[error("{0}")]
    Misconfigured(String),
    #[error(
        "{0} has two VLAN tags, an 802.1ad tag, or its parent in another namespace, so XDP cannot serve it; use the udp engine and transport"
    )]
    UnsupportedVlan(String),
    #[error("no interface has the address {0}")]
    NoSuchAddress(Ipv4Addr),
    #[error("the switch is on this host, which only a socket can reach; use the udp transport")]
    SwitchIsLocal,
    #[error("the switch's replies come on another interface than {0}; name that one with --iface")]
    WrongInterface(String),
    #[error("cannot open an AF_XDP socket on queue {queue} of {interface}: {cause}")]
    AfXdp {
        interface: String,
        queue: u32,
        cause: String,
    },
    #[error("the afxdp engine serves 1 to 256 interfaces, not {0}")]
    PortCount(usize),
    /// A rank's settings do not fit its port.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "the DPDK port {0} has no link; check its cable or its memif peer, and that --timeout leaves it time to come up"
    )]
    NoLink(String),
    #[error(
        "{address} does not answer ARP on the DPDK port {port}; if it is running, name the router before it with --gateway, or its VLAN with --vlan"
    )]
    NoArpReply { address: Ipv4Addr, port: String },
    #[error(transparent)]
    Dpdk(#[from] crate::dpdk::Error),
    #[error(transparent)]
    Xdp(#[from] wiresum_ebpf::Error),
    #[error(transparent)]
    Verbs(#[from] crate::verbs::Error),
}

/// Names the action that an I/O error interrupted.
pub(crate) trait IoContext<T> {
    fn during(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|source| Error::Io {
            action,
            source: source.into(),
        })
    }
}
