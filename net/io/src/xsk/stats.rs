//! What one socket has received and lost.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::{AtomicU64, Ordering};

use wiresum_protocol::switch::{Counters, Event};

/// Only the thread that holds the socket writes these, and any may read them.
#[derive(Default)]
#[repr(align(128))]
pub struct SocketStats {
    pub frames: Counter,
    pub tx_ring_full: Counter,
    pub tx_error: Counter,
}

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, more: usize) {
        self.0.store(self.get() + more as u64, Ordering::Relaxed);
    }

    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl SocketStats {
    /// Its own, and those that the kernel has counted for `socket`.
    pub fn losses(&self, socket: impl AsFd) -> Counters {
        // SAFETY: the structure holds only integers.
        let mut kernel: libc::xdp_statistics = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&kernel) as libc::socklen_t;
        let (descriptor, value) = (socket.as_fd().as_raw_fd(), (&raw mut kernel).cast());
        // SAFETY: the pointer and length describe `kernel`, which a failure leaves at zero.
        unsafe {
            libc::getsockopt(
                descriptor,
                libc::SOL_XDP,
                libc::XDP_STATISTICS,
                value,
                &raw mut len,
            )
        };
        let mut losses = Counters::default();
        losses[Event::RxRingFull] = kernel.rx_ring_full;
        losses[Event::NoBuffer] = kernel.rx_dropped;
        losses[Event::TxRingFull] = self.tx_ring_full.get();
        losses[Event::TxError] = kernel.tx_invalid_descs + self.tx_error.get();
        losses
    }
}
