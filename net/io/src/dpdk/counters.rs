//! What the polling threads count for one port.

use std::sync::atomic::AtomicU64;

use crate::sync::Counter;

#[derive(Default)]
pub struct PortCounters {
    received: Box<[QueueCount]>,
    pub too_long_to_receive: AtomicU64,
    pub too_long_to_send: AtomicU64,
    pub no_buffer: AtomicU64,
    pub ring_full: AtomicU64,
}

/// It has cache lines to itself, as each has another writer.
#[derive(Default)]
#[repr(align(128))]
struct QueueCount(Counter);

impl PortCounters {
    pub fn new(queues: usize) -> PortCounters {
        PortCounters {
            received: (0..queues).map(|_| QueueCount::default()).collect(),
            ..PortCounters::default()
        }
    }

    /// Only the thread that reads `queue` may call it.
    #[inline]
    pub fn count_received(&self, queue: u16, frames: usize) {
        self.received[usize::from(queue)].0.add(frames);
    }

    /// By queue.
    pub fn received(&self) -> Vec<u64> {
        self.received.iter().map(|count| count.0.get()).collect()
    }
}
