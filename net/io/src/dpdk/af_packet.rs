//! The `net_af_packet` driver, which gives DPDK a copy of a kernel interface's traffic.
//!
//! It is the default for an interface because it leaves that interface as it is. `net_af_xdp`
//! takes all traffic from the kernel, with a program that stays attached if the process is killed.

use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, sockopt};

use super::error::Error;
use crate::ethtool::Ethtool;
use crate::{Interface, socket};

pub const DRIVER: &str = "net_af_packet";
/// The driver's own size for a ring's entry, which holds a standard frame.
const SMALL_ENTRY: usize = 2048;
/// What an entry holds beside the IP packet: the kernel's header, and Ethernet's with a tag.
const ENTRY_OVERHEAD: usize = 96;

/// The size of a ring's entries, which must tile a whole number of pages.
pub fn entry_size(mtu: usize) -> usize {
    match mtu + ENTRY_OVERHEAD {
        ..=SMALL_ENTRY => SMALL_ENTRY,
        needed => needed.next_multiple_of(4096),
    }
}

/// The memory that the rings of `queues` queues lock.
pub fn ring_bytes(mtu: usize, queues: usize, frames: usize) -> u64 {
    (queues * 2 * frames * entry_size(mtu)) as u64
}

pub fn arguments(interface: &str, mtu: usize, queues: usize, frames: usize) -> String {
    let (entry, page) = (entry_size(mtu), rustix::param::page_size());
    let mut blocks = (1..).map(|entries| entries * entry);
    let block = blocks.find(|block| block % page == 0).unwrap_or(page);
    format!("iface={interface},qpairs={queues},framesz={entry},blocksz={block},framecnt={frames}")
}

/// The driver gets frames after GRO, and cannot tell where datagrams that it has merged part.
pub fn check_gro(interface: &Interface) -> Result<(), Error> {
    let offloads = Ethtool(&interface.name).offloads().unwrap_or_default();
    let is_on = |name: &str| offloads.get(name) == Some(&true);
    let mut merging = ["rx-udp-gro-forwarding", "rx-gro-list"].into_iter();
    match merging.find(|name| is_on(name) && is_on("rx-gro")) {
        None => Ok(()),
        Some(offload) => Err(Error::Merging {
            interface: interface.name.clone(),
            offload: offload.to_owned(),
        }),
    }
}

/// A copy of the driver's descriptor `number`, to sleep on, if it is a packet socket.
pub fn duplicate_socket(number: libc::c_int, frames: usize) -> Option<OwnedFd> {
    // SAFETY: duplicating touches no memory, and fails on a number that is not open.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 0) };
    // SAFETY: the call returned a new descriptor that nothing else owns.
    let socket = (copy >= 0).then(|| unsafe { OwnedFd::from_raw_fd(copy) })?;
    if sockopt::socket_domain(&socket).ok()? != AddressFamily::PACKET {
        return None;
    }
    // Otherwise a child process would keep the socket, and its share of the traffic.
    // SAFETY: the driver holds `number` open until its port closes.
    let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(number) }, FdFlags::CLOEXEC);
    // With a buffer smaller than the ring, part of a burst would wait for the next burst.
    let _ = socket::enlarge_send_buffer(&socket, frames * 16 * 1024);
    Some(socket)
}

/// The frames that `socket` had no room for since anyone last asked.
pub fn take_drops(socket: &OwnedFd) -> io::Result<u64> {
    let [_packets, drops] = socket::get_option(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS)?;
    Ok(drops.into())
}
