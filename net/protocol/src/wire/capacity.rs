//! How much a switch's engine can have in flight.

use super::field::{Field, struct_fields};
use crate::MAX_CHANNELS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The cores that add. On every port each has a receive queue of its own.
    pub cores: u8,
    /// What can wait in one such queue, and in the transmit ring that takes its sums.
    pub queue_bytes: u32,
    pub queue_frames: u32,
    /// The most packets of one job, where a slot takes memory whatever its packets' size.
    pub job_frames: u32,
}

impl Capacity {
    /// One core, with no bound on its queue.
    pub const UNBOUNDED: Capacity = Capacity {
        cores: 1,
        queue_bytes: u32::MAX,
        queue_frames: u32::MAX,
        job_frames: u32::MAX,
    };

    /// Of an engine whose queues are rings of so many frames, whatever their size.
    pub fn of_rings(cores: usize, queue_frames: u32) -> Capacity {
        Capacity {
            cores: cores.min(MAX_CHANNELS.into()) as u8,
            queue_frames,
            ..Capacity::UNBOUNDED
        }
    }
}

struct_fields! {
    Capacity { cores, queue_bytes, queue_frames, job_frames }
}
