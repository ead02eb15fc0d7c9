//! A rank that makes large, checked sums until it is told to stop.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use wiresum_collective::{Config, Group, Op};

use crate::{Error, pattern};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(10);

const VECTOR_BYTES: usize = 1 << 20;

/// What a rank has done, kept up to date during its calls.
#[derive(Default)]
pub(crate) struct RankCounters {
    calls: AtomicU64,
    packets: AtomicU64,
    retransmits: AtomicU64,
}

#[derive(Clone, Copy)]
pub(crate) struct Counts {
    pub packets: u64,
    pub retransmits: u64,
}

impl RankCounters {
    pub fn has_begun(&self) -> bool {
        self.packets.load(Relaxed) > 0
    }

    /// Right once the rank has ended.
    pub fn bytes_per_packet(&self) -> f64 {
        VECTOR_BYTES as f64 * self.calls.load(Relaxed) as f64 / self.packets.load(Relaxed) as f64
    }

    fn update(&self, group: &Group) {
        let stats = group.stats();
        self.calls.store(stats.calls, Relaxed);
        self.packets.store(stats.packets, Relaxed);
        self.retransmits.store(stats.retransmits, Relaxed);
    }
}

pub(crate) fn total(counters: &[RankCounters]) -> Counts {
    Counts {
        packets: counters.iter().map(|it| it.packets.load(Relaxed)).sum(),
        retransmits: counters.iter().map(|it| it.retransmits.load(Relaxed)).sum(),
    }
}

/// The first element counts the ranks that have seen `stop`, so that all end with the same call.
pub(crate) fn run_rank(
    config: &Config,
    counters: &RankCounters,
    stop: &AtomicBool,
) -> Result<(), Error> {
    let mut group = Group::join(config)?;
    let (mut data, mut call) = (vec![0; VECTOR_BYTES / size_of::<i32>()], 0);
    while data[0] == 0 {
        call += 1;
        data[0] = i32::from(stop.load(Relaxed));
        pattern::fill(&mut data[1..], call, config.rank);
        let mut pending = Some(group.start_allreduce(&data, Op::Sum)?);
        while let Some(open) = pending {
            pending = group.wait_for(open, &mut data, POLL_INTERVAL)?;
            counters.update(&group);
        }
        pattern::check(&data[1..], call, config.world_size)?;
    }
    Ok(())
}
