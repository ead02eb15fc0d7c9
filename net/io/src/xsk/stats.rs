//! What one socket has received and lost.

use std::os::fd::AsFd;

use wiresum_protocol::switch::{Counters, Event};

use crate::sync::Counter;

/// Only the thread that holds the socket writes these, and any may read them.
#[derive(Default)]
#[repr(align(128))]
pub struct SocketStats {
    pub frames: Counter,
    pub tx_ring_full: Counter,
    pub tx_error: Counter,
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
