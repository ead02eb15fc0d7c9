//! What one socket has received and lost.

use std::os::fd::AsFd;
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
        let mut losses = Counters::default();
        losses[Event::TxRingFull] = self.tx_ring_full.get();
        losses[Event::TxError] = self.tx_error.get();
        if let Ok(kernel) = rustix::net::sockopt::xdp_statistics(socket) {
            losses[Event::RxRingFull] = kernel.rx_ring_full.unwrap_or(0);
            losses[Event::NoBuffer] = kernel.rx_dropped;
            losses[Event::TxError] += kernel.tx_invalid_descs;
        }
        losses
    }
}
