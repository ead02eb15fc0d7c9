//! AF_XDP: one socket, and a switch's sockets on every queue of its interfaces.

mod ports;
mod queue;

use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use wiresum_ebpf::{Attachment, Intake};

use crate::Interface;
use crate::error::{During, Error};
use ports::Socket;
pub use ports::XskPorts;
pub(crate) use queue::{Room, Xsk};

/// A port's number is a byte.
const MAX_PORTS: usize = 256;
const ETHERNET_LEN: usize = 14;
/// Frames to receive into, shared out over all queues within the bounds below.
const RECEIVE_FRAMES: u32 = 4096;
const MOST_FRAMES: u32 = 2048;
/// The widest window, for an interface that is one of many and has one queue.
const FEWEST_FRAMES: u32 = 256;
/// A NIC's hash can put all the ranks on one queue.
const FEWEST_WITH_QUEUES: u32 = 1024;

/// Sockets on every receive queue of some interfaces, which are numbered as ports from 0.
pub struct XskSet {
    /// The program takes datagrams until these are dropped.
    pub attachments: Vec<Attachment>,
    /// One for each thread. Each queue belongs to one of them.
    pub shares: Vec<XskPorts>,
    /// The longest IP packet that the sockets carry.
    pub mtu: usize,
    pub queues: usize,
    /// How many of the queues work without copying, and so are busy-polled.
    pub zero_copy: usize,
}

impl XskSet {
    /// Takes the UDP datagrams for `port` of `addresses`, for at most `threads` threads.
    pub fn open(
        interfaces: &[Interface],
        addresses: &[Ipv4Addr],
        port: u16,
        threads: usize,
    ) -> Result<XskSet, Error> {
        if !(1..=MAX_PORTS).contains(&interfaces.len()) {
            return Err(Error::PortCount(interfaces.len()));
        }
        interfaces.iter().try_for_each(Interface::check_for_afxdp)?;
        let counts: Vec<u32> = interfaces.iter().map(Interface::receive_queues).collect();
        let total: u32 = counts.iter().sum();
        let mut mtu = 0;
        for interface in interfaces {
            mtu = interface.mtu()?.max(mtu);
        }
        let mtu = mtu.min(Xsk::MAX_FRAME - ETHERNET_LEN);

        // Attaching comes first: it names a program that is in the way, where binding would wait.
        let mut intake = Intake::load(addresses, port, total)?;
        let attach = |interface: &Interface| intake.attach(&interface.name, interface.index);
        let attachments = interfaces.iter().map(attach).collect::<Result<_, _>>()?;
        let mut sockets = Vec::new();
        for (interface, &count) in interfaces.iter().zip(&counts) {
            let queues = bind_all(interface, count, room(count, total, mtu))?;
            let descriptors: Vec<_> = queues.iter().map(AsFd::as_fd).collect();
            intake.add_sockets(interface.index, &descriptors)?;
            let senders = count.min(interface.send_queues()) as usize;
            sockets.push(Bound { queues, senders });
        }
        let all = sockets.iter().flat_map(|bound| &bound.queues);
        Ok(XskSet {
            attachments,
            mtu,
            queues: total as usize,
            zero_copy: all.filter(|xsk| xsk.is_zero_copy()).count(),
            shares: share_out(sockets, threads.clamp(1, total as usize))?,
        })
    }
}

/// An interface's sockets.
struct Bound {
    queues: Vec<Xsk>,
    /// The kernel sends nothing, and reports no error, for a socket past the send queues.
    senders: usize,
}

/// The memory of each socket of an interface with `count` of the `total` queues.
fn room(count: u32, total: u32, mtu: usize) -> Room {
    let fewest = match count {
        1 => FEWEST_FRAMES,
        _ => FEWEST_WITH_QUEUES,
    };
    let frames = 1 << (RECEIVE_FRAMES / total).clamp(fewest, MOST_FRAMES).ilog2();
    Room {
        receive: frames,
        send: frames,
        longest: ETHERNET_LEN + mtu,
    }
}

fn bind_all(interface: &Interface, count: u32, room: Room) -> Result<Vec<Xsk>, Error> {
    let bind = |queue| {
        let mut xsk = Xsk::bind(interface, queue, room)?;
        xsk.expect_any();
        // In copy mode it would move the driver's work onto the core that adds. Where the kernel
        // lacks it, interrupts do the same job.
        if xsk.is_zero_copy() {
            let _ = xsk.prefer_busy_polling();
        }
        Ok(xsk)
    };
    (0..count).map(bind).collect()
}

/// Deals the queues to the threads in turn. A thread sends on a queue of its own where it has one.
fn share_out(sockets: Vec<Bound>, threads: usize) -> Result<Vec<XskPorts>, Error> {
    let ports = sockets.len();
    let mut hands: Vec<_> = (0..threads).map(|_| Hand::default()).collect();
    let mut dealt = 0;
    for (port, Bound { queues, senders }) in sockets.into_iter().enumerate() {
        let count = queues.len();
        for (queue, xsk) in queues.into_iter().enumerate() {
            let hand = &mut hands[(dealt + queue) % threads];
            let source = xsk.as_fd().try_clone_to_owned();
            hand.sources.push(source.during("copy a descriptor")?);
            if queue >= threads.min(senders) {
                hand.queues.push((port as u8, ports + hand.others.len()));
                hand.others.push(Socket::Own(Box::new(xsk)));
                continue;
            }
            hand.queues.push((port as u8, port));
            if queue + senders >= threads {
                hand.senders.push(Socket::Own(Box::new(xsk)));
                continue;
            }
            let shared = Arc::new(Mutex::new(xsk));
            for turn in (queue..threads).step_by(senders) {
                let hand = &mut hands[(dealt + turn) % threads];
                hand.senders.push(Socket::Shared(Arc::clone(&shared)));
            }
        }
        dealt += count;
    }
    let finish = |mut hand: Hand| {
        hand.senders.append(&mut hand.others);
        XskPorts::new(ports, hand.senders, hand.queues, hand.sources)
    };
    Ok(hands.into_iter().map(finish).collect())
}

/// What one thread has been dealt so far.
#[derive(Default)]
struct Hand {
    /// By port.
    senders: Vec<Socket>,
    /// Sockets that it only reads.
    others: Vec<Socket>,
    queues: Vec<(u8, usize)>,
    sources: Vec<OwnedFd>,
}
