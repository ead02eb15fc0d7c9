//! What the kernel says is in use, to hold beside what the switch says.

use std::fs;
use std::path::{Path, PathBuf};

use wiresum_lab::Host;

use crate::shell;

/// `zero-copy` or `copy` for each AF_XDP socket of `host`.
pub fn xsk_modes(host: &Host) -> Vec<&'static str> {
    let sockets = shell(host, "ss --xdp --all --extended");
    let flags = sockets.split("zc:").skip(1);
    let mode = |flag: &str| {
        if flag.starts_with('1') {
            "zero-copy"
        } else {
            "copy"
        }
    };
    flags.map(mode).collect()
}

/// What the driver of an igb `eth0` has received on each queue.
pub fn queue_packets(host: &Host) -> Vec<u64> {
    let statistics = shell(host, "ethtool --statistics eth0");
    let count = |line: &str| {
        let (_, count) = line
            .trim()
            .strip_prefix("rx_queue_")?
            .split_once("_packets: ")?;
        count.parse().ok()
    };
    statistics.lines().filter_map(count).collect()
}

/// Asserts that a process drives the PCI device at `address` through VFIO, from huge pages.
#[track_caller]
pub fn assert_uses_vfio(process: u32, address: &str) {
    let driver = link_of(address, "driver");
    assert!(driver.ends_with("vfio-pci"), "{address} has {driver:?}");
    assert!(holds_vfio_group(process, address), "{address} is not open");
    let status = fs::read_to_string(format!("/proc/{process}/status")).expect("the process lives");
    let huge = status
        .lines()
        .find_map(|line| line.strip_prefix("HugetlbPages:"));
    assert_ne!(huge.expect("the kernel has huge pages").trim(), "0 kB");
}

pub(super) fn holds_vfio_group(process: u32, address: &str) -> bool {
    let group = link_of(address, "iommu_group");
    let group = Path::new("/dev/vfio").join(group.file_name().expect("it has a number"));
    let files = fs::read_dir(format!("/proc/{process}/fd")).expect("the process lives");
    let mut targets = files.flatten().flat_map(|file| fs::read_link(file.path()));
    targets.any(|target| target == group)
}

fn link_of(address: &str, name: &str) -> PathBuf {
    fs::read_link(format!("/sys/bus/pci/devices/{address}/{name}")).expect("sysfs has the link")
}
