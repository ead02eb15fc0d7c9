//! What the kernel says is in use, to hold beside what the switch says.

use std::collections::BTreeMap;
use std::fs;
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use wiresum_lab::Host;

use crate::{inside, shell};

/// `zero-copy` or `copy` for each AF_XDP socket of `host`. Debian's 6.1 cannot list them for `ss`.
pub fn xsk_modes(host: &Host) -> Vec<&'static str> {
    let namespace = |socket: &OwnedFd| option(socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE);
    let any = inside(Some(host), || UdpSocket::bind("0.0.0.0:0")).expect("the socket opens");
    let wanted = namespace(&any.into());
    let sockets = all_sockets().filter(|socket| namespace(socket) == wanted);
    let flags = sockets.filter_map(|socket| option(&socket, libc::SOL_XDP, libc::XDP_OPTIONS));
    let mode = |flags| match flags & u64::from(libc::XDP_OPTIONS_ZEROCOPY) {
        0 => "copy",
        _ => "zero-copy",
    };
    flags.map(mode).collect()
}

/// A copy of each socket that any process holds.
fn all_sockets() -> impl Iterator<Item = OwnedFd> {
    let numbered = |folder: PathBuf| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|it| Some((it.file_name().to_str()?.parse::<i32>().ok()?, it.path())))
    };
    let held = numbered("/proc".into()).flat_map(|(process, folder)| {
        numbered(folder.join("fd")).filter_map(move |(descriptor, link)| {
            let name = fs::read_link(link).ok()?;
            (name.to_str()?.starts_with("socket:")).then_some((name, (process, descriptor)))
        })
    });
    let distinct = BTreeMap::from_iter(held).into_values();
    distinct.filter_map(|(process, descriptor)| {
        let process = pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty()).ok()?;
        pidfd_getfd(process, descriptor, PidfdGetfdFlags::empty()).ok()
    })
}

/// One of up to 8 bytes, if the socket has it.
fn option(socket: impl AsFd, level: libc::c_int, name: libc::c_int) -> Option<u64> {
    let (mut value, mut len) = (0_u64, 8);
    let socket = socket.as_fd().as_raw_fd();
    // SAFETY: the pointer and the length describe `value`.
    let result =
        unsafe { libc::getsockopt(socket, level, name, (&raw mut value).cast(), &mut len) };
    (result == 0).then_some(value)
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
