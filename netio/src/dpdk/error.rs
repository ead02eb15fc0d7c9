//! Why DPDK or one of its ports cannot be used.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this wiresum was built without DPDK; install it (`apt install libdpdk-dev pkg-config`, 22.11 or later) and build again"
    )]
    NotBuilt,
    #[error(
        "cannot load DPDK ({0}); install the release that wiresum was built with (`apt install libdpdk-dev`), or use another engine"
    )]
    NotLoaded(String),
    #[error(
        "DPDK cannot start with `{arguments}`: {cause}; check --eal-args, and reserve huge pages (`dpdk-hugepages.py --setup 1G`) unless they say --no-huge"
    )]
    Start { arguments: String, cause: String },
    #[error("DPDK starts once in a process, and here it has started with other arguments")]
    AlreadyStarted,
    #[error(
        "DPDK found no port; bind a NIC to vfio-pci (`dpdk-devbind.py`) and name it with `-a` in --eal-args, or give --iface"
    )]
    NoPort,
    #[error(
        "cannot open {interface} with DPDK: {cause}; it needs CAP_NET_ADMIN, CAP_NET_RAW, CAP_IPC_LOCK and the net_af_packet driver, and a process has at most 32 ports"
    )]
    Plug { interface: String, cause: String },
    #[error("DPDK's arguments cannot carry the name {0:?}; rename the interface")]
    Name(String),
    #[error(
        "{interface} merges datagrams before DPDK sees them; turn that off with `ethtool -K {interface} {offload} off`, or use another engine"
    )]
    Merging { interface: String, offload: String },
    #[error("another dpdk engine in this process already serves {0}")]
    Taken(String),
    #[error("cannot {action} the DPDK port {port}: {cause}")]
    Port {
        action: &'static str,
        port: String,
        cause: String,
    },
}
