//! What became of each packet.

use std::ops::{AddAssign, Index, IndexMut};

/// Every data-plane packet counts as exactly one of these. `ebpf/bpf/events.h` has the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Added,
    Completed,
    SentAgain,
    ReportedMissing,
    ReportedMismatch,
    Echoed,
    DroppedMalformed,
    DroppedOversized,
    DroppedWrongToken,
    DroppedWrongRank,
    DroppedStale,
    DroppedEarly,
    DroppedConflict,
}

impl Event {
    pub const COUNT: usize = Event::DroppedConflict as usize + 1;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters([u64; Event::COUNT]);

impl Counters {
    /// The sums that the switch has finished.
    pub fn completed(&self) -> u64 {
        self[Event::Completed]
    }

    /// The packets that it dropped, for any reason.
    pub fn dropped(&self) -> u64 {
        self.0[Event::DroppedMalformed as usize..].iter().sum()
    }
}

impl From<[u64; Event::COUNT]> for Counters {
    fn from(counts: [u64; Event::COUNT]) -> Counters {
        Counters(counts)
    }
}

impl Index<Event> for Counters {
    type Output = u64;

    fn index(&self, event: Event) -> &u64 {
        &self.0[event as usize]
    }
}

impl IndexMut<Event> for Counters {
    fn index_mut(&mut self, event: Event) -> &mut u64 {
        &mut self.0[event as usize]
    }
}

impl AddAssign for Counters {
    fn add_assign(&mut self, other: Counters) {
        for (count, more) in self.0.iter_mut().zip(other.0) {
            *count += more;
        }
    }
}
