//! What a switch is asked to be.

use std::fmt;
use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::str::FromStr;

use wiresum_protocol::MAX_JOBS;

use crate::Error;

/// Where the sums happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// In user space, behind a UDP socket. It needs no privileges.
    #[default]
    Udp,
    /// In the driver's receive hook.
    Xdp,
    /// In user space, on AF_XDP sockets.
    AfXdp,
    /// In user space, on DPDK ports.
    Dpdk,
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Engine, Error> {
        let mut all = [Engine::Udp, Engine::Xdp, Engine::AfXdp, Engine::Dpdk].into_iter();
        all.find(|engine| engine.to_string() == name)
            .ok_or_else(|| Error::NoSuchEngine(name.to_owned()))
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Engine::Udp => "udp",
            Engine::Xdp => "xdp",
            Engine::AfXdp => "afxdp",
            Engine::Dpdk => "dpdk",
        })
    }
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub engine: Engine,
    /// Port 0 picks a free one.
    pub listen: SocketAddrV4,
    /// Where `xdp` and `afxdp` attach. If empty, at the interface that has the `listen` address.
    pub interfaces: Vec<String>,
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
}

impl Config {
    pub fn new(engine: Engine, listen: SocketAddrV4) -> Config {
        Config {
            engine,
            listen,
            interfaces: Vec::new(),
            loss: 0.0,
            upstream: None,
            key_file: None,
            max_jobs: MAX_JOBS,
            spin: false,
            pin: true,
            eal_args: Vec::new(),
        }
    }
}
