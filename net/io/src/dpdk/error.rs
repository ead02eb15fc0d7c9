//! Why DPDK or one of its ports cannot be used.

use std::net::Ipv4Addr;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this wiresum was built without DPDK; install it (`apt install libdpdk-dev pkg-config`, 22.11 or later) and build again"
    )]
    NotBuilt,
    #[error(
        "cannot load DPDK ({0}); install the release that wiresum was built with (`apt install libdpdk-dev`), or use another engine or transport"
    )]
    NotLoaded(String),
    #[error("DPDK cannot start with `{arguments}`: {cause}")]
    Start { arguments: String, cause: String },
    #[error("DPDK starts once in a process, and here it has started with other arguments")]
    AlreadyStarted,
    #[error(
        "--eal-args would take every port but {0}, the host's own too; in place of -b, name each port to take with `-a ADDRESS`"
    )]
    Blocklist(String),
    #[error(
        "DPDK needs huge pages, and this machine has none free; reserve some with `dpdk-hugepages.py --setup 1G`"
    )]
    NoHugePages,
    #[error(
        "no hugetlbfs is mounted that this process may write to; add --in-memory to --eal-args, which needs none"
    )]
    NoHugetlbfs,
    #[error(
        "DPDK found no port, as --eal-args names none; add `-a PCI_ADDRESS` or `--vdev`, or give --iface"
    )]
    NoPort,
    #[error("DPDK cannot use {device}: {cause}")]
    Unusable { device: String, cause: DeviceError },
    #[error("DPDK's arguments cannot carry the name {0:?}; rename the interface")]
    Name(String),
    #[error(
        "{interface} merges datagrams before DPDK sees them; turn that off with `ethtool -K {interface} {offload} off`, or use another engine or transport"
    )]
    Merging { interface: String, offload: String },
    #[error(
        "this process already uses {0} through DPDK; groups can share a port through one Endpoint"
    )]
    Taken(String),
    #[error("cannot {action} the DPDK port {port}: {cause}")]
    Port {
        action: &'static str,
        port: String,
        cause: String,
    },
}

/// Why DPDK cannot use one device.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("this machine has no such PCI device; `dpdk-devbind.py --status` lists its NICs")]
    Absent,
    #[error("--eal-args also has --no-pci; leave that out")]
    NoPci,
    #[error(
        "it has the kernel driver {holder}; take it from the kernel with `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {address}`, or share it with --iface"
    )]
    KernelDriver { address: String, holder: String },
    #[error(
        "it has no driver; give it one with `modprobe vfio-pci && dpdk-devbind.py --bind vfio-pci {0}`"
    )]
    Unbound(String),
    #[error(
        "it is in no IOMMU group, which vfio-pci needs; turn the IOMMU on in the firmware, and boot with `intel_iommu=on iommu=pt` (on AMD, `iommu=pt`)"
    )]
    NoIommu,
    #[error(
        "{other} is in its IOMMU group and has the driver {driver}; take that too, with `dpdk-devbind.py --bind vfio-pci {other}`"
    )]
    SharedGroup { other: String, driver: String },
    #[error("this process may not open {0}; run as root, or `chown $USER {0}`")]
    Denied(String),
    #[error("this process lacks {0}; run as root, or grant that")]
    Capabilities(String),
    #[error(
        "this process may lock only {0} KiB of memory; raise that with `ulimit -l unlimited`, or grant CAP_IPC_LOCK"
    )]
    LockLimit(u64),
    #[error("it has no verbs device; load the modules with `modprobe -a {0} ib_uverbs`")]
    NoVerbs(String),
    #[error(
        "it works beside the kernel, and has no interface in this network namespace; run wiresum in the namespace that has it"
    )]
    NoInterface,
    #[error("its interface {0} is down; bring it up with `ip link set {0} up`")]
    Down(String),
    #[error(
        "its driver, {0}, cannot leave the host's own traffic to the kernel; name its interface with --iface instead"
    )]
    NoIsolation(String),
    #[error(
        "net_af_xdp would take all traffic from {interface}, through which this host has the address {address}; use `--iface {interface}`, or remove that address"
    )]
    InUse {
        interface: String,
        address: Ipv4Addr,
    },
    #[error("no driver of DPDK's took it; `apt install libdpdk-dev` installs them all")]
    NoDriver,
    #[error("its probe failed: {0}")]
    Probe(String),
    #[error(
        "its buffers need {megabytes} MB, and the free huge pages hold {free}; reserve more with `dpdk-hugepages.py --setup SIZE`"
    )]
    FewHugePages { megabytes: usize, free: usize },
    #[error(
        "its buffers need {megabytes} MB, which DPDK did not take although {free} MB of huge pages are free; raise any --socket-limit or -m in --eal-args"
    )]
    HugePagesWithheld { megabytes: usize, free: usize },
    #[error("its buffers need {0} MB, more than DPDK has left; give a larger -m in --eal-args")]
    LittleMemory(usize),
}

impl Error {
    pub(super) fn unusable(device: &str) -> impl FnOnce(DeviceError) -> Error {
        move |cause| Error::Unusable {
            device: device.to_owned(),
            cause,
        }
    }

    pub(super) fn port<E: ToString>(action: &'static str, port: &str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Port {
            action,
            port: port.to_owned(),
            cause: cause.to_string(),
        }
    }
}
