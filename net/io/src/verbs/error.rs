//! Why an RDMA device or a queue pair cannot be used.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot load libibverbs ({0}); install rdma-core 32 or later: `apt install libibverbs1 ibverbs-providers`, or `dnf install libibverbs`"
    )]
    NoLibrary(String),
    #[error(
        "this host has no RDMA device; install the adapter's provider (`apt install ibverbs-providers`) and load its driver, such as mlx5_ib, or make a soft RoCE device with `rdma link add rxe0 type rxe netdev INTERFACE`"
    )]
    NoDevice,
    #[error(
        "cannot open the RDMA device {device}: {source}; this process needs to read and write /dev/infiniband/uverbs*"
    )]
    NoAccess { device: String, source: io::Error },
    #[error(
        "no RDMA device has a RoCEv2 GID for {address} on {interface} ({others}); name an adapter's interface with --iface or --source-address, or make a soft RoCE device with `rdma link add rxe0 type rxe netdev {interface}`"
    )]
    NoGid {
        address: Ipv4Addr,
        interface: String,
        others: String,
    },
    #[error("port {port} of the RDMA device {device} is down; check its cable and `rdma link`")]
    PortDown { device: String, port: u8 },
    #[error(
        "the RDMA device {0} has no unreliable-connected queue pairs; use the afxdp transport on its interface"
    )]
    NoUnreliableConnections(String),
    #[error(
        "cannot {action}, as this process may lock only {} KiB of memory; raise that with `ulimit -l unlimited`, LimitMEMLOCK=infinity in a systemd unit, or `docker run --ulimit memlock=-1`",
        limit / 1024
    )]
    MemoryLock { action: &'static str, limit: u64 },
    #[error(
        "the RDMA device {device} has a path MTU of {has} bytes, and {needed} are needed; raise the MTU of its interface to {} or more",
        needed + wiresum_protocol::wire::roce::HEADROOM
    )]
    PathMtu {
        device: String,
        has: usize,
        needed: usize,
    },
    #[error("the RDMA device {device} finds no way to {peer} ({source}); does it answer ping?")]
    Unreachable {
        device: String,
        peer: Ipv4Addr,
        source: io::Error,
    },
    #[error(
        "the queue pair has failed with \"{status}\" (vendor code {vendor_code:#x}); see `rdma link` and `dmesg`, and start the job again"
    )]
    Completion { status: String, vendor_code: u32 },
    #[error(
        "the RDMA device has sent nothing of its full queue for {0:?}; see whether pause frames hold its link"
    )]
    Stalled(Duration),
    #[error("cannot {action}: {source}; see `rdma link` and `dmesg`")]
    Call {
        action: &'static str,
        source: io::Error,
    },
}

impl Error {
    pub(super) fn during(action: &'static str) -> impl Fn(io::Error) -> Error {
        move |source| Error::Call { action, source }
    }

    /// For the calls that pin memory: an adapter's queues count against the limit, as buffers do.
    pub(super) fn pinning(action: &'static str) -> impl Fn(io::Error) -> Error {
        move |source| match (source.raw_os_error(), getrlimit(Resource::Memlock).current) {
            (Some(libc::ENOMEM | libc::EPERM), Some(limit)) => Error::MemoryLock { action, limit },
            _ => Error::Call { action, source },
        }
    }
}
