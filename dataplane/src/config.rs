//! What a switch is asked to be.

use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;

use wiresum_protocol::{Engine, MAX_JOBS, Protocol};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub engine: Engine,
    pub protocol: Protocol,
    /// Port 0 picks a free one.
    pub listen: SocketAddrV4,
    /// Where `xdp` and `afxdp` attach. If empty, at the interface that has the `listen` address.
    pub interfaces: Vec<String>,
    /// Where to serve SwitchML's controller. Port 0 picks a free one.
    pub controller: Option<SocketAddr>,
    /// The fraction of packets that the `udp` engine drops each way, to imitate a lossy link.
    pub loss: f64,
    /// `HOST:PORT` of the switch above. It makes this one a leaf.
    pub upstream: Option<String>,
    /// Only holders of this key may join or read status.
    pub key_file: Option<PathBuf>,
    /// From 1 to 256, which is the default.
    pub max_jobs: usize,
    /// Poll without ever yielding or sleeping.
    pub spin: bool,
    /// `afxdp` and `dpdk` pin a thread to each CPU that they have queues for, or else run one, unpinned.
    pub pin: bool,
    /// The arguments of DPDK's EAL, which name the `dpdk` engine's ports and cores.
    pub eal_args: Vec<String>,
    /// The VLAN that the `dpdk` engine is on where it owns a port: there it looks for its upstream,
    /// and a virtual function asks for it.
    pub vlan: Option<u16>,
}

impl Config {
    pub fn new(engine: Engine, listen: SocketAddrV4) -> Config {
        Config {
            engine,
            protocol: Protocol::Native,
            listen,
            interfaces: Vec::new(),
            controller: None,
            loss: 0.0,
            upstream: None,
            key_file: None,
            max_jobs: MAX_JOBS,
            spin: false,
            pin: true,
            eal_args: Vec::new(),
            vlan: None,
        }
    }
}
