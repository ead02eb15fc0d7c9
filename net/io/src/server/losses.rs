//! What the kernel loses on the way to and from the switch's socket.

use std::net::{SocketAddrV4, UdpSocket};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use rustix::net::SendFlags;
use wiresum_protocol::switch::{Counters, Event};

use crate::socket;
use crate::sync::lock;

/// The datagrams that the kernel would not send.
#[derive(Default)]
pub(super) struct SendErrors {
    queue_full: AtomicU64,
    other: AtomicU64,
}

impl SendErrors {
    pub fn is_queue_full(error: Errno) -> bool {
        matches!(error, Errno::AGAIN | Errno::NOBUFS)
    }

    pub fn count(&self, error: Errno, datagrams: usize) {
        let count = match SendErrors::is_queue_full(error) {
            true => &self.queue_full,
            false => &self.other,
        };
        count.fetch_add(datagrams as u64, Ordering::Relaxed);
    }
}

/// Sends on a [`super::UdpServer`]'s socket from other threads, and adds to its losses.
#[derive(Clone)]
pub struct SharedSender {
    pub(super) socket: Arc<UdpSocket>,
    pub(super) send_errors: Arc<SendErrors>,
}

impl SharedSender {
    pub fn send_to(&self, datagram: &[u8], to: SocketAddrV4) {
        if let Err(error) = rustix::net::sendto(&self.socket, datagram, SendFlags::DONTWAIT, &to) {
            self.send_errors.count(error, 1);
        }
    }
}

/// The losses of a [`super::UdpServer`], for another thread in its network namespace to read.
///
/// A socket has one count for all that it drops, even what its filter discards on purpose. Only
/// the namespace counts by cause, so a drop gets a cause as far as both counts grew together.
pub struct SocketLosses {
    socket: Arc<UdpSocket>,
    send_errors: Arc<SendErrors>,
    received: Mutex<RxDrops>,
}

struct RxDrops {
    counters: Counters,
    drops: u32,
    causes: UdpDropCounts,
    /// Overflows that the namespace counted between our two last readings of the socket and of it.
    spare_overflows: u64,
}

/// Of all the UDP sockets in a namespace.
#[derive(Clone, Copy, Default)]
struct UdpDropCounts {
    overflows: u64,
    bad_checksums: u64,
}

impl UdpDropCounts {
    fn read() -> Option<UdpDropCounts> {
        let text = std::fs::read_to_string("/proc/thread-self/net/snmp").ok()?;
        let mut lines = text.lines().filter(|line| line.starts_with("Udp: "));
        let columns = lines.next()?.split(' ').zip(lines.next()?.split(' '));
        let count = |wanted| {
            let (_, value) = columns.clone().find(|(name, _)| *name == wanted)?;
            value.parse::<u64>().ok()
        };
        Some(UdpDropCounts {
            overflows: count("RcvbufErrors")? + count("MemErrors").unwrap_or(0),
            bad_checksums: count("InCsumErrors")?,
        })
    }
}

impl SocketLosses {
    pub(super) fn new(socket: Arc<UdpSocket>, send_errors: Arc<SendErrors>) -> SocketLosses {
        let received = RxDrops {
            counters: Counters::default(),
            drops: socket::drops(&socket).unwrap_or(0),
            causes: UdpDropCounts::read().unwrap_or_default(),
            spare_overflows: 0,
        };
        SocketLosses {
            socket,
            send_errors,
            received: Mutex::new(received),
        }
    }

    /// Replies count by the datagram. A batch that arrived whole and found no room counts as one.
    pub fn read(&self) -> Counters {
        let received = &mut *lock(&self.received);
        if let (Ok(drops), Some(causes)) = (socket::drops(&self.socket), UdpDropCounts::read()) {
            received.update(drops, causes);
        }
        let mut counters = received.counters;
        counters[Event::TxRingFull] = self.send_errors.queue_full.load(Ordering::Relaxed);
        counters[Event::TxError] = self.send_errors.other.load(Ordering::Relaxed);
        counters
    }
}

impl RxDrops {
    fn update(&mut self, drops: u32, causes: UdpDropCounts) {
        let dropped = u64::from(drops.wrapping_sub(self.drops));
        let overflows = causes.overflows.saturating_sub(self.causes.overflows);
        let bad_checksums = causes
            .bad_checksums
            .saturating_sub(self.causes.bad_checksums);
        let full = dropped.min(overflows + self.spare_overflows);
        self.counters[Event::SocketFull] += full;
        self.counters[Event::DroppedMalformed] += bad_checksums.min(dropped - full);
        self.spare_overflows = overflows.min(overflows + self.spare_overflows - full);
        (self.drops, self.causes) = (drops, causes);
    }
}
