//! One AF_XDP socket, moving whole frames.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use xdp::slab::{HeapSlab, Slab};

use super::bind::XskRings;
use super::stats::SocketStats;
use super::umem::{UmemConfig, socket_mtu};
use crate::{Error, Nic, socket};

/// In copy mode, the room for frames that nobody has announced with [`Xsk::expect`].
const MIN_POSTED: usize = 32;
/// Announced frames borrow from that room until there are this many, as each refill costs a fence.
const REFILL_BATCH: usize = MIN_POSTED / 2;
/// What the kernel sends for one system call in copy mode.
pub const BURST: usize = 32;
/// The most that the kernel charges for its copy of a frame.
const COPY_COST: usize = 8192;
const BUSY_POLL_MICROSECONDS: libc::c_int = 20;

pub struct Xsk {
    /// Why the kernel copies frames, if it does.
    pub fallback: Option<String>,
    pub(super) stats: Arc<SocketStats>,
    received: HeapSlab,
    outgoing: HeapSlab,
    /// Frames given to the kernel to send, and not yet given back.
    in_flight: usize,
    /// The fewest frames that the kernel may have to receive into.
    min_posted: usize,
    /// Frames that count as the kernel's, and that it gets with the next refill.
    deferred: usize,
    // Last, since the frames above are in its memory.
    pub(super) rings: XskRings,
}

// SAFETY: the only parts that are not `Send` point into the socket's own mappings, and move with it.
unsafe impl Send for Xsk {}

impl Xsk {
    /// Binds to a queue of the NIC with that `index`. With zero-copy it polls the driver itself.
    pub fn bind(
        nic: &Nic,
        index: u32,
        queue: u32,
        config: UmemConfig,
        timeout: Duration,
    ) -> Result<Xsk, Error> {
        let (rings, fallback) = XskRings::bind(nic, index, queue, config, timeout)?;
        let mut xsk = Xsk {
            fallback,
            stats: Arc::default(),
            received: HeapSlab::with_capacity(BURST),
            outgoing: HeapSlab::with_capacity(BURST),
            in_flight: 0,
            min_posted: MIN_POSTED.max(rings.posted),
            deferred: 0,
            rings,
        };
        xsk.refill(0);
        if xsk.is_zero_copy() {
            // Where the kernel lacks it, interrupts do the same job.
            let _ = xsk.prefer_busy_polling();
            xsk.wake_driver();
        } else {
            // A frame counts against the buffer until the NIC has sent it, and the usual buffer
            // holds less than a window.
            let _ = socket::enlarge_send_buffer(&xsk, config.send as usize * COPY_COST);
        }
        Ok(xsk)
    }

    /// The longest IP packet that a socket on `nic` carries.
    pub fn mtu(nic: &Nic) -> usize {
        socket_mtu(nic)
    }

    /// Whether a socket that was bound on a NIC still suits it. The kernel checks the MTU against
    /// the frames only at binding, and a driver then drops the host's that do not fit.
    pub fn outlasts(then: &Nic, now: &Nic) -> bool {
        (socket_mtu(then), then.zero_copy()) == (socket_mtu(now), now.zero_copy())
    }

    #[inline]
    fn is_zero_copy(&self) -> bool {
        self.rings.tx_cursors.is_some()
    }

    /// Lets [`Xsk::drive`] and [`Xsk::flush`] run the driver on this core, ahead of interrupts. In
    /// copy mode that would move the driver's work onto the core that adds.
    fn prefer_busy_polling(&self) -> io::Result<()> {
        let set =
            |name, value: libc::c_int| socket::set_option(self, libc::SOL_SOCKET, name, value);
        set(libc::SO_PREFER_BUSY_POLL, 1)?;
        set(libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS)?;
        set(libc::SO_BUSY_POLL_BUDGET, 2 * BURST as libc::c_int)
    }

    /// On a socket that busy-polls, only `poll` does this.
    fn wake_driver(&self) {
        let mut this = [PollFd::new(self, PollFlags::OUT)];
        let _ = rustix::event::poll(&mut this, Some(&Timespec::default()));
    }

    /// Polls a zero-copy driver, or wakes it if it ran out of frames to receive into.
    #[inline]
    pub fn drive(&self) {
        if self.is_zero_copy() {
            // It fails only while the interface is down.
            let _ = rustix::net::recv(self, &mut [0; 0], RecvFlags::DONTWAIT);
        }
    }

    /// Makes room for `count` more frames to arrive. The kernel goes through its fill ring in
    /// order, so a short one stays in the cache, which saves about 7% of a round trip.
    #[inline]
    pub fn expect(&mut self, count: usize) {
        self.deferred += count;
        if self.deferred >= REFILL_BATCH || self.min_posted > MIN_POSTED {
            self.rings.post(std::mem::take(&mut self.deferred));
        }
    }

    /// Keeps all the room open from now on, for a reader that cannot foresee what will come.
    pub fn expect_any(&mut self) {
        self.min_posted = self.rings.rx_frames;
        self.refill(0);
    }

    /// Shows `visit` one burst of the frames that are waiting, and returns their number.
    #[inline]
    pub fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        // SAFETY: the frames point into our memory, and are given back before this returns.
        let count = unsafe { self.rings.recv(&mut self.received) };
        while let Some(frame) = self.received.pop_back() {
            visit(&frame);
            self.rings.umem.free_packet(frame);
        }
        self.refill(count);
        count
    }

    /// Sends one burst of the waiting frames out again, once `edit` has changed them in place.
    #[inline]
    pub fn reflect(&mut self, mut edit: impl FnMut(&mut [u8])) -> usize {
        // SAFETY: the frames point into our memory, and go to the kernel or back to it.
        let count = unsafe { self.rings.recv(&mut self.received) };
        while let Some(mut frame) = self.received.pop_back() {
            edit(&mut frame);
            if let Some(refused) = self.outgoing.push_front(frame) {
                self.rings.umem.free_packet(refused);
            }
        }
        self.flush();
        self.refill(count);
        count
    }

    /// Releases frames that [`XskRings::recv`] gave, to be read while the socket sends.
    #[inline]
    pub fn release(&mut self, burst: &mut HeapSlab) {
        let count = burst.len();
        while let Some(frame) = burst.pop_back() {
            self.rings.umem.free_packet(frame);
        }
        self.stats.frames.add(count);
        self.refill(count);
    }

    #[inline]
    fn refill(&mut self, used: usize) {
        self.rings.posted -= used;
        self.expect(
            self.min_posted
                .saturating_sub(self.rings.posted + self.deferred),
        );
    }

    /// Whether [`Xsk::send_with`] would take a frame.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        let is_free = |xsk: &Xsk| xsk.outgoing.len() < BURST && xsk.rings.umem.allocatable() > 0;
        is_free(self) || {
            self.flush();
            is_free(self)
        }
    }

    /// Queues a frame of `len` bytes. With no room it is dropped, as a full NIC would drop it.
    #[inline]
    pub fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.outgoing.len() == BURST || self.rings.umem.allocatable() == 0 {
            self.flush();
        }
        // SAFETY: the frame points into our memory, and goes to the kernel or back to it.
        let Some(mut frame) = (unsafe { self.rings.umem.alloc() }) else {
            // Every frame that is not for receiving waits to be sent.
            return self.stats.tx_ring_full.add(1);
        };
        if len > self.rings.longest || frame.adjust_tail(len as i32).is_err() {
            self.stats.tx_error.add(1);
            return self.rings.umem.free_packet(frame);
        }
        fill(&mut frame);
        if let Some(refused) = self.outgoing.push_front(frame) {
            self.stats.tx_ring_full.add(1);
            self.rings.umem.free_packet(refused);
        }
    }

    /// Returns false if frames are left over, which only another call will send.
    #[inline]
    pub fn flush(&mut self) -> bool {
        // SAFETY: the frames point into our memory, which outlives the socket.
        let queued = unsafe { self.rings.transmit.send(&mut self.outgoing, false) };
        self.in_flight += queued.unwrap_or(0);
        let taken = match self.is_zero_copy() {
            true => self.send_in_place(),
            false => self.send_copies(),
        };
        taken && self.outgoing.is_empty()
    }

    /// A busy-polling `send` runs only the queue's receive side. Most drivers send from there too,
    /// but virtio, and igb with unpaired queues, leave the frames until they are woken.
    #[inline]
    fn send_in_place(&mut self) -> bool {
        let is_taken = |xsk: &Xsk| xsk.rings.tx_cursors.as_ref().is_none_or(|it| it.is_empty());
        if !is_taken(self) {
            // It fails while the link is down, and the frames then wait.
            let _ = rustix::net::send(&*self, &[], SendFlags::DONTWAIT);
        }
        if !is_taken(self) {
            self.wake_driver();
        }
        self.reclaim();
        is_taken(self)
    }

    /// The kernel stops early after a burst, and at a frame that the driver drops.
    #[inline]
    fn send_copies(&mut self) -> bool {
        let mut stalled = false;
        for _ in 0..self.in_flight {
            let result = rustix::net::send(&*self, &[], SendFlags::DONTWAIT);
            if result == Err(Errno::BUSY) {
                self.stats.tx_error.add(1);
            }
            self.reclaim();
            stalled = matches!(result, Err(Errno::AGAIN | Errno::BUSY)) && self.in_flight > 0;
            if !stalled {
                break;
            }
        }
        !stalled
    }

    #[inline]
    fn reclaim(&mut self) {
        self.in_flight -= (self.rings.completion).dequeue(&mut self.rings.umem, self.in_flight);
    }
}

impl AsFd for Xsk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.rings.descriptor()
    }
}
