//! The `net_af_packet` driver, which gives DPDK a copy of a kernel interface's traffic.
//!
//! It is the default for an interface because it leaves that interface as it is. `net_af_xdp`
//! takes all traffic from the kernel, with a program that stays attached if the process is killed.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_B, BPF_H, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter,
};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{AddressFamily, sockopt};
use wiresum_ebpf::Device;

use super::Error;
use crate::frames::enlarge_send_buffer;
use crate::{Interface, local_addresses};

pub const DRIVER: &str = "net_af_packet";
/// In each of a queue's two rings.
pub const FRAMES: usize = 1024;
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

pub fn arguments(interface: &str, mtu: usize, queues: usize) -> String {
    let (entry, page) = (entry_size(mtu), rustix::param::page_size());
    let mut blocks = (1..).map(|entries| entries * entry);
    let block = blocks.find(|block| block % page == 0).unwrap_or(page);
    format!("iface={interface},qpairs={queues},framesz={entry},blocksz={block},framecnt={FRAMES}")
}

/// The driver gets frames after GRO, and cannot tell where datagrams that it has merged part.
pub fn refuse_merging(interface: &Interface) -> Result<(), Error> {
    let is_on = |name| Device::has_offload(interface.index, name);
    let mut merging = [c"rx-udp-gro-forwarding", c"rx-gro-list"].into_iter();
    match merging.find(|name| is_on(name) && is_on(c"rx-gro")) {
        None => Ok(()),
        Some(offload) => Err(Error::Merging {
            interface: interface.name.clone(),
            offload: offload.to_string_lossy().into_owned(),
        }),
    }
}

/// A copy of the driver's descriptor `number`, to sleep on, if it is a packet socket.
pub fn adopt(number: libc::c_int) -> Option<OwnedFd> {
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
    enlarge_send_buffer(&socket, FRAMES * 16 * 1024);
    Some(socket)
}

/// Keeps the host's other traffic, such as SSH, from being copied to `socket` and waking its reader.
/// What passes is incoming and untagged: ARP, ICMP, and UDP to either of `ports`.
pub fn pass_only(socket: impl AsFd, ports: [u16; 2]) -> io::Result<()> {
    let extension = |which: libc::c_int| (libc::SKF_AD_OFF + which) as u32;
    let load = |size, offset| step(BPF_LD | size | BPF_ABS, offset, 0, 0);
    // A jump skips the given number of steps, for true and for false.
    let jump = |test, value, yes, no| step(BPF_JMP | test, value, yes, no);
    let program = [
        load(BPF_B, extension(libc::SKF_AD_PKTTYPE)),
        // On a bridge's port, frames for the bridge itself count as another host's.
        jump(BPF_JGT, libc::PACKET_OTHERHOST.into(), 14, 0),
        load(BPF_B, extension(libc::SKF_AD_VLAN_TAG_PRESENT)),
        jump(BPF_JEQ, 0, 0, 12),
        load(BPF_H, 12), // EtherType
        jump(BPF_JEQ, libc::ETH_P_ARP as u32, 9, 0),
        jump(BPF_JEQ, libc::ETH_P_IP as u32, 0, 9),
        load(BPF_H, 20), // fragment offset
        jump(BPF_JSET, 0x1fff, 7, 0),
        load(BPF_B, 23), // protocol
        jump(BPF_JEQ, libc::IPPROTO_ICMP as u32, 4, 0),
        jump(BPF_JEQ, libc::IPPROTO_UDP as u32, 0, 4),
        load(BPF_H, 36), // destination port
        jump(BPF_JEQ, ports[0].into(), 1, 0),
        jump(BPF_JEQ, ports[1].into(), 0, 1),
        step(BPF_RET, u32::MAX, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ];
    attach(socket.as_fd(), &program)
}

/// Makes the kernel discard, with no ICMP error, its own copy of what ports on `served` receive.
/// What comes to `socket` by another way passes.
pub fn discard_copies(socket: impl AsFd, served: &[Interface]) -> io::Result<()> {
    const LOOPBACK: u32 = 1;
    let holders = local_addresses().map_err(io::Error::other)?;
    let has_address = |port: &Interface| holders.iter().any(|(name, _)| *name == port.name);
    let (pass, discard) = (step(BPF_RET, u32::MAX, 0, 0), step(BPF_RET, 0, 0, 0));
    let on = |index, verdict| [step(BPF_JMP | BPF_JEQ, index, 0, 1), verdict];
    let index = (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32;
    let mut program = vec![step(BPF_LD | BPF_W | BPF_ABS, index, 0, 0)];
    if served.iter().all(has_address) {
        program.extend(served.iter().flat_map(|port| on(port.index, discard)));
        program.push(pass);
    } else {
        // The copy from a bridge's or a bond's port comes under another interface's number.
        program.extend(on(LOOPBACK, pass));
        program.push(discard);
    }
    attach(socket.as_fd(), &program)
}

fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

fn attach(socket: BorrowedFd, steps: &[sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_ptr().cast_mut(),
    };
    let (fd, len) = (socket.as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    let value = (&raw const program).cast();
    // SAFETY: the pointer and length describe `program`. The kernel only reads it and `steps`.
    match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
