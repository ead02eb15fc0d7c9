//! One thread's queues: the fast path. It calls the shim once for a burst and never allocates.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

use super::Opened;
use super::monitor::Tally;
use super::shim::{BURST, Frame, Pool, Shim};
use crate::{FramePorts, FrameSender};

/// How long ports with nothing to sleep on go unpolled while a job runs.
const SHORT_NAP: Duration = Duration::from_micros(50);
/// While none does, all threads together wake this often, though none sleeps past the longest nap.
const IDLE_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_NAP: Duration = Duration::from_millis(200);

pub struct Queues {
    /// Each is a port's place among the open ones, and a queue of it that no other thread reads.
    sources: Vec<(u8, u16)>,
    /// One for each source, unless some source has nothing to sleep on.
    sockets: Option<Vec<PollFd<'static>>>,
    idle_nap: Duration,
    sender: Sender,
}

pub struct Sender {
    shim: &'static Shim,
    /// This thread's send queue on every port.
    queue: u16,
    outlets: Vec<Outlet>,
    _opened: Arc<Opened>,
}

/// Buffers for one port: `frames[..filled]` wait to be sent, and `frames[filled..stocked]` are spare.
struct Outlet {
    id: u16,
    pool: Pool,
    room: usize,
    frames: [Frame; BURST],
    filled: usize,
    stocked: usize,
    tally: Arc<Tally>,
}

impl Queues {
    /// The share of thread `index` of `threads`. Each index may be used once.
    pub(super) fn new(opened: &Arc<Opened>, index: u16, threads: usize) -> Queues {
        let ports = opened.ports.iter().zip(0..);
        let sources = ports.flat_map(|(port, place)| {
            let queues = (index..port.setup.queues).step_by(threads);
            queues.map(move |queue| (place, queue))
        });
        let sources: Vec<(u8, u16)> = sources.collect();
        let sockets = sources.iter().map(|&(place, queue)| {
            let sockets = &opened.ports[usize::from(place)].sockets;
            let number = sockets.get(usize::from(queue))?.as_raw_fd();
            // SAFETY: the socket is open while `opened` is held, which is as long as this is used.
            let socket = unsafe { BorrowedFd::borrow_raw(number) };
            Some(PollFd::from_borrowed_fd(socket, PollFlags::IN))
        });
        let outlets = opened.ports.iter().map(|port| Outlet {
            id: port.id,
            pool: port.pool,
            room: port.room,
            frames: [Frame::NONE; BURST],
            filled: 0,
            stocked: 0,
            tally: Arc::clone(&port.tally),
        });
        Queues {
            sockets: sockets.collect(),
            sources,
            idle_nap: LONGEST_NAP.min(IDLE_PERIOD * threads as u32),
            sender: Sender {
                shim: opened.shim,
                queue: index,
                outlets: outlets.collect(),
                _opened: Arc::clone(opened),
            },
        }
    }

    pub fn links_are_up(&self) -> bool {
        let Sender { shim, outlets, .. } = &self.sender;
        // SAFETY: the ports are open while `opened` is held.
        outlets.iter().all(|it| unsafe { (shim.is_up)(it.id) } != 0)
    }
}

impl FramePorts for Queues {
    type Sender = Sender;

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut Sender)) -> usize {
        let shim = self.sender.shim;
        REGISTRATION.with(|_| ());
        let mut frames = [Frame::NONE; BURST];
        let mut total = 0;
        for &(place, queue) in &self.sources {
            let id = self.sender.outlets[usize::from(place)].id;
            // SAFETY: the port is open while `opened` is held, and only we read this queue.
            let count = unsafe { (shim.receive)(id, queue, &mut frames) };
            if count == 0 {
                continue;
            }
            let tally = &self.sender.outlets[usize::from(place)].tally;
            tally.count_received(queue, count);
            for frame in &frames[..count] {
                if frame.len == 0 {
                    let tally = &self.sender.outlets[usize::from(place)].tally;
                    lose(&tally.too_long_to_receive, 1);
                    continue;
                }
                // SAFETY: the buffer holds `len` bytes, and is ours until it is released below.
                let bytes = unsafe { std::slice::from_raw_parts(frame.bytes, frame.len) };
                visit(place, bytes, &mut self.sender);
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
                SHORT_NAP
            } else {
                self.idle_nap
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
        let Some(outlet) = self.outlets.get_mut(usize::from(port)) else {
            return;
        };
        if len > outlet.room {
            return lose(&outlet.tally.too_long_to_send, 1);
        }
        if outlet.filled == outlet.stocked {
            outlet.send(self.shim, self.queue);
            // SAFETY: the pool lives as long as its port. No frame is held that this overwrites.
            outlet.stocked = unsafe { (self.shim.allocate)(outlet.pool, &mut outlet.frames) };
        }
        if let Some(frame) = outlet.frames[..outlet.stocked].get_mut(outlet.filled) {
            frame.len = len;
            // SAFETY: the buffer is ours and has `room` bytes, all mapped and so initialised.
            fill(unsafe { std::slice::from_raw_parts_mut(frame.bytes, len) });
            outlet.filled += 1;
        } else {
            lose(&outlet.tally.no_buffer, 1);
        }
    }

    fn flush(&mut self) {
        for outlet in &mut self.outlets {
            outlet.send(self.shim, self.queue);
        }
    }
}

impl Outlet {
    fn send(&mut self, shim: &Shim, queue: u16) {
        if self.filled == 0 {
            return;
        }
        // SAFETY: only this thread sends on `queue`. The buffers are ours, and are forgotten below.
        let refused = unsafe { (shim.send)(self.id, queue, self.frames.as_ptr(), self.filled) };
        if refused > 0 {
            lose(&self.tally.ring_full, refused);
        }
        self.frames.copy_within(self.filled..self.stocked, 0);
        (self.stocked, self.filled) = (self.stocked - self.filled, 0);
    }
}

#[cold]
fn lose(counter: &AtomicU64, frames: usize) {
    counter.fetch_add(frames as u64, Ordering::Relaxed);
}

impl Drop for Sender {
    fn drop(&mut self) {
        for outlet in &self.outlets {
            // SAFETY: these buffers are ours, and `opened` still keeps their pool.
            unsafe { (self.shim.release)(outlet.frames.as_ptr(), outlet.stocked) };
        }
    }
}

thread_local! {
    /// The EAL knows a thread from its first poll until it ends.
    static REGISTRATION: Option<Registration> = Registration::new();
}

struct Registration(&'static Shim);

impl Registration {
    fn new() -> Option<Registration> {
        let shim = Shim::get().ok()?;
        // SAFETY: a thread that polls has ports, so the EAL has started.
        (unsafe { (shim.enter_thread)() } != 0).then(|| Registration(shim))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: this is the thread that entered.
        unsafe { (self.0.leave_thread)() };
    }
}
