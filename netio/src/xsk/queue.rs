//! One AF_XDP socket with its memory and rings, moving whole frames.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};
use xdp::nic::NicIndex;
use xdp::slab::{HeapSlab, Slab};
use xdp::socket::{SocketError, XdpSocket, XdpSocketBuilder};
use xdp::umem::{FrameSize, UmemCfgBuilder};
use xdp::{CompletionRing, RingConfigBuilder, RxRing, Umem, WakableFillRing, WakableTxRing};

use crate::frames::enlarge_send_buffer;
use crate::{Interface, socket};

/// In copy mode, the room for frames that nobody has announced with [`Xsk::expect`].
const MIN_STOCK: usize = 32;
/// What the kernel sends for one system call in copy mode.
pub const BURST: usize = 32;
/// The kernel frees a closed socket's queue in the background, which takes this long at most.
const BUSY_FOR: Duration = Duration::from_secs(5);
/// What XDP reserves in front of each frame.
const HEADROOM: usize = 256;
/// The most that the kernel charges for its copy of a frame.
const COPY_COST: usize = 8192;
const BUSY_POLL_MICROSECONDS: libc::c_int = 20;

/// The memory of a socket. The counts are powers of two.
#[derive(Clone, Copy)]
pub struct Room {
    /// Frames that can wait to be read. Drivers in zero-copy mode take a ring's worth of these.
    pub receive: u32,
    /// Frames that can be on their way out.
    pub send: u32,
    /// Up to [`Xsk::MAX_FRAME`]. Standard frames take half the memory.
    pub longest: usize,
}

pub struct Xsk {
    receive: RxRing,
    fill: WakableFillRing,
    transmit: WakableTxRing,
    completion: CompletionRing,
    received: HeapSlab,
    outgoing: HeapSlab,
    room: Room,
    zero_copy: bool,
    /// Frames given to the kernel to send, and not yet given back.
    unfinished: usize,
    /// Frames that the kernel has to receive into.
    stocked: usize,
    /// The fewest that it may have.
    min_stock: usize,
    socket: XdpSocket,
    // Last, since everything above refers to its memory.
    umem: Umem,
}

// SAFETY: the only parts that are not `Send` are frames, which point into `umem` and move with it.
unsafe impl Send for Xsk {}

impl Xsk {
    /// The longest frame: a page, less the headroom.
    pub const MAX_FRAME: usize = 4096 - HEADROOM;

    /// Binds to a queue, in zero-copy mode if the driver has it.
    pub fn bind(interface: &Interface, queue: u32, room: Room) -> Result<Xsk, crate::Error> {
        let pause = Duration::from_millis(10);
        let mut tries = BUSY_FOR.as_millis() / pause.as_millis();
        loop {
            match Xsk::try_bind(interface.index, queue, room) {
                Err(error) if is_busy(&*error) && tries > 0 => std::thread::sleep(pause),
                outcome => {
                    return outcome.map_err(|error| crate::Error::AfXdp {
                        interface: interface.name.clone(),
                        queue,
                        cause: explain(&*error),
                    });
                }
            }
            tries -= 1;
        }
    }

    fn try_bind(interface: u32, queue: u32, room: Room) -> Result<Xsk, Box<dyn Error>> {
        let mut builder = XdpSocketBuilder::new()?;
        let memory = UmemCfgBuilder {
            frame_count: room.receive + room.send,
            frame_size: match HEADROOM + room.longest <= 2048 {
                true => FrameSize::TwoK,
                false => FrameSize::FourK,
            },
            ..Default::default()
        };
        let umem = Umem::map(memory.build()?)?;
        let sizes = RingConfigBuilder {
            rx_count: room.receive,
            fill_count: room.receive,
            tx_count: room.send,
            completion_count: room.send,
        };
        // With need-wakeup, a driver that has nothing to do waits for us instead of spinning.
        let (rings, flags) = builder.build_wakable_rings(&umem, sizes.build()?)?;
        let mut xsk = Xsk {
            socket: builder.bind(NicIndex::new(interface), queue, flags)?,
            receive: rings.rx_ring.ok_or("no receive ring")?,
            transmit: rings.tx_ring.ok_or("no transmit ring")?,
            fill: rings.fill_ring,
            completion: rings.completion_ring,
            received: HeapSlab::with_capacity(BURST),
            outgoing: HeapSlab::with_capacity(BURST),
            room,
            zero_copy: false,
            unfinished: 0,
            stocked: 0,
            min_stock: MIN_STOCK,
            umem,
        };
        let options = socket::get_option(&xsk, libc::SOL_XDP, libc::XDP_OPTIONS)?;
        xsk.zero_copy = options as u32 & libc::XDP_OPTIONS_ZEROCOPY != 0;
        match xsk.zero_copy {
            true => xsk.expect_any(),
            false => xsk.expect(MIN_STOCK),
        }
        // In copy mode a frame counts against the buffer until the NIC has sent it, and the usual
        // buffer holds less than a window.
        enlarge_send_buffer(&xsk, room.send as usize * COPY_COST);
        xsk.drive();
        Ok(xsk)
    }

    /// False if the kernel copies frames, for want of a driver that can do without.
    pub fn is_zero_copy(&self) -> bool {
        self.zero_copy
    }

    /// Lets [`Xsk::drive`] and [`Xsk::flush`] run the driver on this core, ahead of interrupts.
    pub fn prefer_busy_polling(&self) -> io::Result<()> {
        let set = |name, value| socket::set_option(self, libc::SOL_SOCKET, name, value);
        set(libc::SO_PREFER_BUSY_POLL, 1)?;
        set(libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS)?;
        set(libc::SO_BUSY_POLL_BUDGET, 2 * BURST as libc::c_int)
    }

    /// Polls a zero-copy driver, or wakes it if it ran out of frames to receive into.
    #[inline]
    pub fn drive(&self) {
        if self.zero_copy {
            // It fails only while the interface is down.
            let _ = rustix::net::recv(self, &mut [0; 0], RecvFlags::DONTWAIT);
        }
    }

    /// Makes room for `count` more frames to arrive. The kernel goes through its stock in
    /// order, so a small one stays in the cache, which saves about 7% of a round trip.
    #[inline]
    pub fn expect(&mut self, count: usize) {
        let count = count.min(self.room.receive as usize - self.stocked);
        // SAFETY: the ring and the memory stay together in `self`, and the ring is dropped first.
        let added = unsafe { self.fill.enqueue(&mut self.umem, count, false) };
        self.stocked += added.unwrap_or(0);
    }

    /// Keeps all the room open from now on, for a reader that cannot foresee what will come.
    pub fn expect_any(&mut self) {
        self.min_stock = self.room.receive as usize;
        self.expect(self.min_stock);
    }

    /// Shows `visit` one burst of the frames that are waiting, and returns their number.
    #[inline]
    pub fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        // SAFETY: the frames point into `self.umem`, and are given back before this returns.
        let count = unsafe { self.receive.recv(&self.umem, &mut self.received) };
        while let Some(frame) = self.received.pop_back() {
            visit(&frame);
            self.umem.free_packet(frame);
        }
        self.restock(count);
        count
    }

    /// Sends one burst of the waiting frames out again, once `edit` has changed them in place.
    #[inline]
    pub fn reflect(&mut self, mut edit: impl FnMut(&mut [u8])) -> usize {
        // SAFETY: the frames point into `self.umem`, and go to the kernel or back to it.
        let count = unsafe { self.receive.recv(&self.umem, &mut self.received) };
        while let Some(mut frame) = self.received.pop_back() {
            edit(&mut frame);
            if let Some(refused) = self.outgoing.push_front(frame) {
                self.umem.free_packet(refused);
            }
        }
        self.flush();
        self.restock(count);
        count
    }

    /// Moves waiting frames to `burst`, so that they can be read while the socket sends.
    ///
    /// # Safety
    /// They point into this socket's memory, and must not outlive it.
    #[inline]
    pub unsafe fn lend(&mut self, burst: &mut HeapSlab) -> usize {
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { self.receive.recv(&self.umem, burst) }
    }

    /// Takes back the frames of [`Xsk::lend`].
    #[inline]
    pub fn take_back(&mut self, burst: &mut HeapSlab) {
        let count = burst.len();
        while let Some(frame) = burst.pop_back() {
            self.umem.free_packet(frame);
        }
        self.restock(count);
    }

    #[inline]
    fn restock(&mut self, used: usize) {
        self.stocked -= used;
        self.expect(self.min_stock.saturating_sub(self.stocked));
    }

    /// Queues a frame of `len` bytes. With no room it is dropped, as a full NIC would drop it.
    #[inline]
    pub fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if self.outgoing.len() == BURST || self.umem.allocatable() == 0 {
            self.flush();
        }
        // SAFETY: the frame points into `self.umem`, and goes to the kernel or back to it.
        let Some(mut frame) = (unsafe { self.umem.alloc() }) else {
            return;
        };
        let refused = match len <= self.room.longest && frame.adjust_tail(len as i32).is_ok() {
            true => {
                fill(&mut frame);
                self.outgoing.push_front(frame)
            }
            false => Some(frame),
        };
        if let Some(frame) = refused {
            self.umem.free_packet(frame);
        }
    }

    /// Returns false if frames are left over, which only another call will send.
    #[inline]
    pub fn flush(&mut self) -> bool {
        // SAFETY: the frames point into `self.umem`, which outlives the socket.
        self.unfinished += unsafe { self.transmit.send(&mut self.outgoing, false) }.unwrap_or(0);
        let mut stalled = false;
        // The kernel stops early after a burst, and at a frame that the driver drops.
        for _ in 0..self.unfinished {
            let result = rustix::net::send(&*self, &[], SendFlags::DONTWAIT);
            self.unfinished -= self.completion.dequeue(&mut self.umem, self.unfinished);
            stalled = matches!(result, Err(Errno::AGAIN | Errno::BUSY)) && self.unfinished > 0;
            if !stalled {
                break;
            }
        }
        !stalled && self.outgoing.is_empty()
    }
}

impl AsFd for Xsk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `self.socket` owns the descriptor for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.socket.raw_fd()) }
    }
}

fn is_busy(error: &(dyn Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(SocketError::Bind(cause)) if cause.kind() == io::ErrorKind::ResourceBusy)
}

fn explain(error: &(dyn Error + 'static)) -> String {
    let cause = error.source().unwrap_or(error);
    match cause.downcast_ref().and_then(io::Error::raw_os_error) {
        Some(libc::ENOBUFS) => {
            "its memory is past the limit on locked memory; raise `ulimit -l`, or grant CAP_IPC_LOCK"
                .into()
        }
        _ => cause.to_string(),
    }
}
