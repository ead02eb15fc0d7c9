//! Socket filters, so that of the two copies of a datagram that a `net_af_packet` port causes,
//! exactly one is served.

use std::io;
use std::os::fd::AsFd;

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET,
    BPF_W, sock_filter, sock_fprog,
};
use wiresum_protocol::wire::vlan::Vlan;

use crate::{Interface, Topology, socket};

const PASS: sock_filter = step(BPF_RET, u32::MAX, 0, 0);
const DISCARD: sock_filter = step(BPF_RET, 0, 0, 0);

/// Keeps the host's other traffic, such as SSH, from being copied to `socket` and waking its reader.
/// What passes is incoming and on none of `other_vlans`: ARP, ICMP, and UDP to either of `ports`.
pub fn pass_only(socket: impl AsFd, ports: [u16; 2], other_vlans: &[Vlan]) -> io::Result<()> {
    let mut program = vec![
        load_extension(libc::SKF_AD_PKTTYPE),
        // On a bridge's port, frames for the bridge itself count as another host's.
        jump(BPF_JGT, libc::PACKET_OTHERHOST.into(), 0, 1),
        DISCARD,
        // The kernel has taken any tag out of the frame by now, and the driver puts it back.
        load_extension(libc::SKF_AD_VLAN_TAG_PRESENT),
        jump(BPF_JEQ, 0, 0, 1),
        step(BPF_JMP, 5 + 2 * other_vlans.len() as u32, 0, 0),
        load_extension(libc::SKF_AD_VLAN_TPID),
        jump(BPF_JEQ, libc::ETH_P_8021Q as u32, 1, 0),
        DISCARD,
        load_extension(libc::SKF_AD_VLAN_TAG),
        step(BPF_ALU | BPF_AND, 0x0fff, 0, 0),
    ];
    program.extend(other_vlans.iter().flat_map(|it| discard_if(it.0.into())));
    program.extend([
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
        PASS,
        DISCARD,
    ]);
    attach(socket, &program)
}

/// The interfaces on which the kernel gets its own copy of what some ports receive.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct KernelCopies {
    /// The ports' own, and the VLANs, bonds and bridges on them.
    interfaces: Vec<u32>,
    /// A later interface may be on a port too, so it waits until that is known.
    newest: u32,
}

impl KernelCopies {
    pub fn of(ports: &[Interface], network: &Topology) -> KernelCopies {
        let all = || network.devices().iter().map(|device| device.index);
        let is_on = |upper, port: &Interface| network.tag_on(port.index, upper).is_some();
        let copied = all().filter(|&upper| ports.iter().any(|port| is_on(upper, port)));
        KernelCopies {
            interfaces: copied.collect(),
            newest: all().max().unwrap_or(0),
        }
    }

    /// Makes the kernel discard them at `socket`, with no ICMP error.
    pub fn discard_at(&self, socket: impl AsFd) -> io::Result<()> {
        let mut program = vec![load_extension(libc::SKF_AD_IFINDEX)];
        program.extend(self.interfaces.iter().flat_map(|&index| discard_if(index)));
        program.extend([jump(BPF_JGT, self.newest, 0, 1), DISCARD, PASS]);
        attach(socket, &program)
    }
}

pub const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

pub fn load(size: u32, offset: u32) -> sock_filter {
    step(BPF_LD | size | BPF_ABS, offset, 0, 0)
}

/// It skips the given number of steps, for true and for false.
pub fn jump(test: u32, value: u32, yes: u8, no: u8) -> sock_filter {
    step(BPF_JMP | test, value, yes, no)
}

fn load_extension(which: libc::c_int) -> sock_filter {
    load(BPF_W, (libc::SKF_AD_OFF + which) as u32)
}

fn discard_if(value: u32) -> [sock_filter; 2] {
    [jump(BPF_JEQ, value, 0, 1), DISCARD]
}

pub fn program(steps: &[sock_filter]) -> sock_fprog {
    sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_ptr().cast_mut(),
    }
}

fn attach(fd: impl AsFd, steps: &[sock_filter]) -> io::Result<()> {
    socket::set_option(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program(steps))
}
