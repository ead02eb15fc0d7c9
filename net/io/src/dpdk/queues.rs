//! One thread's queues: the fast path. It calls the shim once for a burst and never allocates.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::counters::PortCounters;
use super::port::OpenPorts;
use super::shim::{BURST, Frame, Mempool, Shim};
use crate::{FramePorts, FrameSender, LosslessSender};

/// How long ports with nothing to sleep on go unpolled while a job runs.
const SHORT_SLEEP: Duration = Duration::from_micros(50);
/// While none does, all threads together wake this often, though none sleeps past `MAX_SLEEP`.
const IDLE_PERIOD: Duration = Duration::from_millis(10);
const MAX_SLEEP: Duration = Duration::from_millis(200);

pub struct Queues {
    /// Each is a port's position among the open ones, and a queue of it that no other thread reads.
    sources: Vec<(u8, u16)>,
    /// One for each source, unless some source has nothing to sleep on.
    sockets: Option<Vec<PollFd<'static>>>,
    idle_sleep: Duration,
    is_only_share: bool,
    sender: Sender,
}

pub struct Sender {
    shim: &'static Shim,
    /// This thread's send queue on every port.
    queue: u16,
    tx_ports: Vec<TxPort>,
    _opened: Arc<OpenPorts>,
}

/// Buffers for one port: `frames[..filled]` wait to be sent, and `frames[filled..allocated]` are
/// spare.
struct TxPort {
    id: u16,
    pool: Mempool,
    data_room: usize,
    frames: [Frame; BURST],
    filled: usize,
    allocated: usize,
    /// The EAL's number for the thread that last adopted the pool.
    lcore: u32,
    keeps_unsent: bool,
    counts: Arc<PortCounters>,
}

impl Queues {
    /// The share of thread `index` of `threads`. Each index may be used once.
    pub(super) fn new(opened: &Arc<OpenPorts>, index: u16, threads: usize) -> Queues {
        let ports = opened.ports.iter().zip(0..);
        let sources = ports.flat_map(|(port, position)| {
            let queues = (index..port.setup.queues).step_by(threads);
            queues.map(move |queue| (position, queue))
        });
        let sources: Vec<(u8, u16)> = sources.collect();
        let sockets = sources.iter().map(|&(position, queue)| {
            let sockets = &opened.ports[usize::from(position)].sockets;
            let number = sockets.get(usize::from(queue))?.as_raw_fd();
            // SAFETY: the socket is open while `opened` is held, which is as long as this is used.
            let socket = unsafe { BorrowedFd::borrow_raw(number) };
            Some(PollFd::from_borrowed_fd(socket, PollFlags::IN))
        });
        let tx_ports = opened.ports.iter().map(|port| TxPort {
            id: port.id,
            pool: port.pool,
            data_room: port.data_room,
            frames: [Frame::NONE; BURST],
            filled: 0,
            allocated: 0,
            lcore: u32::MAX,
            keeps_unsent: false,
            counts: Arc::clone(&port.counts),
        });
        Queues {
            sockets: sockets.collect(),
            sources,
            idle_sleep: MAX_SLEEP.min(IDLE_PERIOD * threads as u32),
            is_only_share: threads == 1,
            sender: Sender {
                shim: opened.shim,
                queue: index,
                tx_ports: tx_ports.collect(),
                _opened: Arc::clone(opened),
            },
        }
    }

    /// Threads that take turns on the ports call it at the start of each turn. A pool has buffers
    /// for only one thread's cache, so this takes back those that the last thread kept.
    ///
    /// # Panics
    /// If the ports were split among several threads.
    #[inline]
    pub fn adopt(&mut self) {
        assert!(self.is_only_share);
        register_thread();
        for tx in &mut self.sender.tx_ports {
            // SAFETY: the pool lives as long as its port, and nothing but `self` uses it.
            unsafe { (self.sender.shim.adopt_pool)(tx.pool, &mut tx.lcore) };
        }
    }

    /// What becomes readable when a frame arrives, if the driver has that.
    pub fn sockets(&self) -> Option<impl Iterator<Item = BorrowedFd<'_>>> {
        Some(self.sockets.as_ref()?.iter().map(AsFd::as_fd))
    }

    pub fn links_are_up(&self) -> bool {
        let Sender { shim, tx_ports, .. } = &self.sender;
        // SAFETY: the ports are open while `opened` is held.
        tx_ports
            .iter()
            .all(|it| unsafe { (shim.link_speed)(it.id) } != 0)
    }
}

impl FramePorts for Queues {
    type Sender = Sender;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Sender)) -> usize {
        let shim = self.sender.shim;
        register_thread();
        let mut frames = [Frame::NONE; BURST];
        let mut total = 0;
        for &(position, queue) in &self.sources {
            let id = self.sender.tx_ports[usize::from(position)].id;
            // SAFETY: the port is open while `opened` is held, and only we read this queue.
            let count = unsafe { (shim.receive)(id, queue, &mut frames) };
            if count == 0 {
                continue;
            }
            let counts = &self.sender.tx_ports[usize::from(position)].counts;
            counts.count_received(queue, count);
            for frame in &frames[..count] {
                if frame.len == 0 {
                    let counts = &self.sender.tx_ports[usize::from(position)].counts;
                    count_lost(&counts.too_long_to_receive, 1);
                    continue;
                }
                // SAFETY: the buffer holds `len` bytes, and is ours until it is released below.
                let bytes = unsafe { std::slice::from_raw_parts(frame.bytes, frame.len) };
                visit(position, bytes, &mut self.sender);
            }
            // SAFETY: these buffers are ours, and are not used again.
            unsafe { (shim.release)(frames.as_ptr(), count) };
            total += count;
        }
        total
    }

    fn sender(&mut self) -> &mut Sender {
        &mut self.sender
    }

    fn sleep(&mut self, limit: Duration, expecting: bool) {
        let Some(sockets) = &mut self.sockets else {
            return std::thread::sleep(limit.min(if expecting {
                SHORT_SLEEP
            } else {
                self.idle_sleep
            }));
        };
        // Whatever ended the sleep, the caller polls again.
        let _ = rustix::event::poll(sockets, Timespec::try_from(limit).ok().as_ref());
        // An interface that went down leaves an error, which would end every sleep until read.
        for socket in sockets
            .iter()
            .filter(|it| it.revents().contains(PollFlags::ERR))
        {
            let _ = rustix::net::sockopt::socket_error(socket);
        }
    }
}

impl FrameSender for Sender {
    #[inline]
    fn send_with(&mut self, port: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Some(tx) = self.tx_ports.get_mut(usize::from(port)) else {
            return;
        };
        if len > tx.data_room {
            return count_lost(&tx.counts.too_long_to_send, 1);
        }
        if tx.filled == tx.allocated {
            tx.make_room(self.shim, self.queue);
        }
        if let Some(frame) = tx.frames[..tx.allocated].get_mut(tx.filled) {
            frame.len = len;
            // SAFETY: the buffer is ours and has `data_room` bytes, all mapped and so initialised.
            fill(unsafe { std::slice::from_raw_parts_mut(frame.bytes, len) });
            tx.filled += 1;
        } else {
            count_lost(&tx.counts.no_buffer, 1);
        }
    }

    fn flush(&mut self) {
        for tx in &mut self.tx_ports {
            tx.send(self.shim, self.queue);
        }
    }
}

impl LosslessSender for Sender {
    fn keep_unsent(&mut self) {
        for tx in &mut self.tx_ports {
            tx.keeps_unsent = true;
        }
    }

    #[inline]
    fn has_room(&mut self, port: u8) -> bool {
        self.tx_ports.get_mut(usize::from(port)).is_some_and(|tx| {
            if tx.filled == tx.allocated {
                tx.make_room(self.shim, self.queue);
            }
            tx.filled < tx.allocated
        })
    }

    fn has_unsent(&self) -> bool {
        self.tx_ports.iter().any(|tx| tx.filled > 0)
    }
}

impl TxPort {
    #[inline]
    fn make_room(&mut self, shim: &Shim, queue: u16) {
        if self.filled == BURST {
            self.send(shim, queue);
        }
        let free = &mut self.frames[self.allocated..];
        if !free.is_empty() {
            // SAFETY: the pool lives as long as its port. No frame is held that this overwrites.
            self.allocated += unsafe { (shim.allocate)(self.pool, free.as_mut_ptr(), free.len()) };
        }
    }

    fn send(&mut self, shim: &Shim, queue: u16) {
        if self.filled == 0 {
            return;
        }
        let (frames, mut gone) = (self.frames.as_ptr(), self.filled);
        if self.keeps_unsent {
            // SAFETY: as below, and only the buffers that were taken are forgotten.
            gone = unsafe { (shim.offer)(self.id, queue, frames, self.filled) };
        } else {
            // SAFETY: only this thread sends on `queue`. The buffers are ours, and are forgotten below.
            let refused = unsafe { (shim.send)(self.id, queue, frames, self.filled) };
            if refused > 0 {
                count_lost(&self.counts.ring_full, refused);
            }
        }
        self.frames.copy_within(gone..self.allocated, 0);
        (self.allocated, self.filled) = (self.allocated - gone, self.filled - gone);
    }
}

#[cold]
fn count_lost(counter: &AtomicU64, frames: usize) {
    counter.fetch_add(frames as u64, Ordering::Relaxed);
}

impl Drop for Sender {
    fn drop(&mut self) {
        for tx in &self.tx_ports {
            // SAFETY: these buffers are ours, and `opened` still keeps their pool.
            unsafe { (self.shim.release)(tx.frames.as_ptr(), tx.allocated) };
        }
    }
}

thread_local! {
    /// The EAL knows a thread from its first poll until it ends.
    static REGISTRATION: Option<LcoreRegistration> = LcoreRegistration::new();
}

/// A thread that is ending, as in a call from `atexit`, goes on unregistered.
#[inline]
fn register_thread() {
    let _ = REGISTRATION.try_with(|_| ());
}

struct LcoreRegistration(&'static Shim);

impl LcoreRegistration {
    fn new() -> Option<LcoreRegistration> {
        let shim = Shim::get().ok()?;
        // SAFETY: a thread that polls has ports, so the EAL has started.
        (unsafe { (shim.enter_thread)() } != 0).then(|| LcoreRegistration(shim))
    }
}

impl Drop for LcoreRegistration {
    fn drop(&mut self) {
        // SAFETY: this is the thread that entered.
        unsafe { (self.0.leave_thread)() };
    }
}
