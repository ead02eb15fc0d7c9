//! Making a socket's rings, and binding it in the best mode that the NIC supports.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use libc::{MAP_SHARED, PROT_READ, XDP_PGOFF_TX_RING};
use rustix::io::Errno;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags as Flags};
use xdp::slab::HeapSlab;
use xdp::socket::XdpSocketBuilder;
use xdp::umem::{FrameSize, UmemCfgBuilder};
use xdp::{CompletionRing, RingConfigBuilder, RxRing, Umem, WakableFillRing, WakableTxRing};

use super::umem::{PAGE, UmemConfig, UmemLayout};
use crate::{Error, Nic, ZeroCopy};

/// The kernel frees a closed socket's queue in the background, which takes this long at most.
pub const RELEASED_IN: Duration = Duration::from_secs(5);
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// A bound socket.
pub struct XskRings {
    receive: RxRing,
    fill: WakableFillRing,
    pub transmit: WakableTxRing,
    pub completion: CompletionRing,
    /// Only with zero-copy.
    pub tx_cursors: Option<TxCursors>,
    /// The frames that are set aside for receiving, and how many of them the kernel has.
    pub rx_frames: usize,
    pub posted: usize,
    pub longest: usize,
    socket: XdpSocketBuilder,
    // Last, since everything above refers to its memory.
    pub umem: Umem,
}

impl XskRings {
    /// Waits up to `timeout` for a queue that is taken. Also says why it copies frames, if it does.
    pub fn bind(
        nic: &Nic,
        index: u32,
        queue: u32,
        config: UmemConfig,
        timeout: Duration,
    ) -> Result<(XskRings, Option<String>), Error> {
        let failed = |error: io::Error| Error::AfXdp {
            interface: nic.name.clone(),
            queue,
            cause: explain(&error),
        };
        let bind = |mode| {
            XskRings::bind_when_free(nic, SocketAddrXdp::new(mode, index, queue), config, timeout)
        };
        let reason = match nic.zero_copy() {
            ZeroCopy::No(reason) => reason,
            ZeroCopy::Try { multi_buffer } => {
                let mut mode = Flags::XDP_ZEROCOPY;
                mode.set(Flags::XDP_USE_SG, multi_buffer);
                match bind(mode) {
                    Ok(rings) => return Ok((rings, None)),
                    // That says nothing of the mode.
                    Err(busy) if busy.kind() == io::ErrorKind::ResourceBusy => {
                        return Err(failed(busy));
                    }
                    Err(error) => format!("zero-copy on queue {queue} failed: {}", explain(&error)),
                }
            }
        };
        Ok((bind(Flags::XDP_COPY).map_err(failed)?, Some(reason)))
    }

    fn bind_when_free(
        nic: &Nic,
        mut address: SocketAddrXdp,
        config: UmemConfig,
        timeout: Duration,
    ) -> io::Result<XskRings> {
        // A driver that has nothing to do then waits for us instead of spinning.
        address.set_flags(address.flags() | Flags::XDP_USE_NEED_WAKEUP);
        let start = Instant::now();
        loop {
            // A socket whose bind has failed has lost its rings.
            let rings = XskRings::new(nic, config, address.flags().contains(Flags::XDP_ZEROCOPY))?;
            match rustix::net::bind(rings.descriptor(), &address) {
                Err(Errno::BUSY) if start.elapsed() < timeout => std::thread::sleep(BUSY_PAUSE),
                outcome => return outcome.map(|()| rings).map_err(io::Error::from),
            }
        }
    }

    fn new(nic: &Nic, config: UmemConfig, zero_copy: bool) -> io::Result<XskRings> {
        let layout = UmemLayout::new(nic, config, zero_copy);
        let (rx_frames, send) = (layout.rx_frames, layout.send);
        let memory = UmemCfgBuilder {
            frame_count: rx_frames + send,
            frame_size: match layout.chunk {
                PAGE => FrameSize::FourK,
                _ => FrameSize::TwoK,
            },
            ..Default::default()
        };
        let sizes = RingConfigBuilder {
            rx_count: config.receive,
            fill_count: rx_frames.next_power_of_two(),
            tx_count: send,
            completion_count: send,
        };
        let mut socket = XdpSocketBuilder::new().map_err(root_cause)?;
        let umem = Umem::map(memory.build().map_err(root_cause)?)?;
        let sizes = sizes.build().map_err(root_cause)?;
        let (rings, _) = socket
            .build_wakable_rings(&umem, sizes)
            .map_err(root_cause)?;
        let mut rings = XskRings {
            receive: rings.rx_ring.expect("it has a size"),
            transmit: rings.tx_ring.expect("it has a size"),
            fill: rings.fill_ring,
            completion: rings.completion_ring,
            tx_cursors: None,
            rx_frames: rx_frames as usize,
            posted: 0,
            longest: layout.longest,
            socket,
            umem,
        };
        if zero_copy {
            rings.tx_cursors = Some(TxCursors::map(rings.descriptor())?);
            // The driver fills its ring as we bind, and ice posts nothing if it finds too few.
            rings.post(rings.rx_frames);
        }
        Ok(rings)
    }

    /// # Safety
    /// The frames point into this socket's memory, and must not outlive it.
    #[inline]
    pub unsafe fn recv(&mut self, burst: &mut HeapSlab) -> usize {
        // SAFETY: the caller's promise is the one that this asks for.
        unsafe { self.receive.recv(&self.umem, burst) }
    }

    /// Gives the kernel up to `count` more frames to receive into.
    #[inline]
    pub fn post(&mut self, count: usize) {
        let count = count.min(self.rx_frames - self.posted);
        // SAFETY: the ring and the memory stay together in `self`, and the ring is dropped first.
        let added = unsafe { self.fill.enqueue(&mut self.umem, count, false) };
        self.posted += added.unwrap_or(0);
    }

    #[inline]
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: `self.socket` owns the descriptor for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.socket.as_raw_fd()) }
    }
}

/// A second view of the transmit ring's two cursors, which the library keeps to itself.
pub struct TxCursors {
    start: *mut libc::c_void,
    len: usize,
    producer: usize,
    consumer: usize,
}

impl TxCursors {
    /// Before Linux 6.4 only a socket that is not yet bound can be mapped.
    fn map(socket: BorrowedFd) -> io::Result<TxCursors> {
        let ring = rustix::net::sockopt::xdp_mmap_offsets(socket)?.tx;
        let (len, fd, offset) = (ring.desc as usize, socket.as_raw_fd(), XDP_PGOFF_TX_RING);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { libc::mmap(null_mut(), len, PROT_READ, MAP_SHARED, fd, offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(TxCursors {
            start,
            len,
            producer: ring.producer as usize,
            consumer: ring.consumer as usize,
        })
    }

    /// Whether the driver has taken every frame.
    #[inline]
    pub fn is_empty(&self) -> bool {
        // SAFETY: the cursors are aligned words before the descriptors, and so within the mapping.
        // Their writers are atomic, and a relaxed load may be of memory that is read-only.
        let cursor = |offset| unsafe { &*self.start.byte_add(offset).cast::<AtomicU32>() };
        let read = |offset| cursor(offset).load(Ordering::Relaxed);
        read(self.producer) == read(self.consumer)
    }
}

impl Drop for TxCursors {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and nothing refers to it any more.
        unsafe { libc::munmap(self.start, self.len) };
    }
}

fn root_cause(error: impl std::error::Error) -> io::Error {
    let code = error
        .source()
        .and_then(|cause| cause.downcast_ref())
        .and_then(io::Error::raw_os_error);
    code.map_or_else(
        || io::Error::other(error.to_string()),
        io::Error::from_raw_os_error,
    )
}

fn explain(error: &io::Error) -> String {
    let cause = match Errno::from_io_error(error) {
        Some(Errno::NOBUFS) => {
            "its memory is past the limit on locked memory; raise `ulimit -l`, or grant CAP_IPC_LOCK"
        }
        Some(Errno::PERM) => "the process lacks CAP_NET_RAW; run as root, or grant it",
        Some(Errno::BUSY) => "another socket holds the queue; `ss --xdp --processes` names it",
        Some(Errno::AFNOSUPPORT) => "the kernel has no AF_XDP, or forbids it to this process",
        _ => return error.to_string(),
    };
    cause.to_owned()
}
