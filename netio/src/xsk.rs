//! One AF_XDP socket with its memory and rings, moving whole frames.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SendFlags;
use xdp::nic::NicIndex;
use xdp::slab::{HeapSlab, Slab};
use xdp::socket::{SocketError, XdpSocket, XdpSocketBuilder};
use xdp::umem::UmemCfgBuilder;
use xdp::{CompletionRing, FillRing, RingConfigBuilder, RxRing, TxRing, Umem};

use crate::socket;

/// Frames that can wait to be read. Drivers in zero-copy mode take a ring's worth of these.
const RECEIVE_FRAMES: u32 = 1024;
/// In copy mode, the room for frames that nobody has announced with [`Xsk::expect`].
const MIN_STOCK: usize = 32;
/// Frames that can be on their way out.
const SEND_FRAMES: u32 = 256;
/// What the kernel sends for one system call in copy mode.
const BURST: usize = 32;
/// The kernel frees a closed socket's queue in the background, which takes this long at most.
const BUSY_FOR: Duration = Duration::from_secs(1);

pub struct Xsk {
    receive: RxRing,
    fill: FillRing,
    transmit: TxRing,
    completion: CompletionRing,
    received: HeapSlab,
    outgoing: HeapSlab,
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
    /// The longest frame: a page, less the headroom that XDP reserves.
    pub const MAX_FRAME: usize = 4096 - 256;

    /// Binds to a queue, in zero-copy mode if the driver has it.
    pub fn bind(interface: u32, queue: u32) -> Result<Xsk, Box<dyn Error>> {
        let pause = Duration::from_millis(20);
        for _ in 0..BUSY_FOR.as_millis() / pause.as_millis() {
            match Xsk::try_bind(interface, queue) {
                Err(error) if is_busy(&*error) => std::thread::sleep(pause),
                other => return other,
            }
        }
        Xsk::try_bind(interface, queue)
    }

    fn try_bind(interface: u32, queue: u32) -> Result<Xsk, Box<dyn Error>> {
        let frame_count = RECEIVE_FRAMES + SEND_FRAMES;
        let mut builder = XdpSocketBuilder::new()?;
        let umem = Umem::map(
            UmemCfgBuilder {
                frame_count,
                ..Default::default()
            }
            .build()?,
        )?;
        let sizes = RingConfigBuilder {
            rx_count: RECEIVE_FRAMES,
            fill_count: RECEIVE_FRAMES,
            tx_count: SEND_FRAMES,
            completion_count: SEND_FRAMES,
        };
        let (rings, flags) = builder.build_rings(&umem, sizes.build()?)?;
        let mut xsk = Xsk {
            socket: builder.bind(NicIndex::new(interface), queue, flags)?,
            receive: rings.rx_ring.ok_or("no receive ring")?,
            transmit: rings.tx_ring.ok_or("no transmit ring")?,
            fill: rings.fill_ring,
            completion: rings.completion_ring,
            received: HeapSlab::with_capacity(BURST),
            outgoing: HeapSlab::with_capacity(BURST),
            unfinished: 0,
            stocked: 0,
            min_stock: RECEIVE_FRAMES as usize,
            umem,
        };
        if xsk.copies() {
            xsk.min_stock = MIN_STOCK;
        }
        xsk.expect(xsk.min_stock);
        Ok(xsk)
    }

    /// Whether the kernel copies frames, for want of a driver with zero-copy.
    fn copies(&self) -> bool {
        let options = socket::get_option(self, libc::SOL_XDP, libc::XDP_OPTIONS);
        options.is_ok_and(|options| options as u32 & libc::XDP_OPTIONS_ZEROCOPY == 0)
    }

    /// Makes room for `count` more frames to arrive. The kernel goes through its stock in
    /// order, so a small one stays in the cache, which saves about 7% of a round trip.
    #[inline]
    pub fn expect(&mut self, count: usize) {
        let count = count.min(RECEIVE_FRAMES as usize - self.stocked);
        // SAFETY: the ring and the memory stay together in `self`, and the ring is dropped first.
        self.stocked += unsafe { self.fill.enqueue(&mut self.umem, count) };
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
        self.stocked -= count;
        self.expect(self.min_stock.saturating_sub(self.stocked));
        count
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
        let refused = match len <= Xsk::MAX_FRAME && frame.adjust_tail(len as i32).is_ok() {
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

    #[inline]
    pub fn flush(&mut self) {
        // SAFETY: the frames point into `self.umem`, which outlives the socket.
        self.unfinished += unsafe { self.transmit.send(&mut self.outgoing) };
        // The kernel stops early after a burst, and at a frame that the driver drops.
        for _ in 0..self.unfinished {
            let result = rustix::net::send(&*self, &[], SendFlags::DONTWAIT);
            self.unfinished -= self.completion.dequeue(&mut self.umem, self.unfinished);
            if !matches!(result, Err(Errno::AGAIN | Errno::BUSY)) {
                break;
            }
        }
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
