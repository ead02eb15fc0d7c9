//! How long a switch holds each call of a timed job. `ebpf/bpf/timing.h` is its twin in C.
//!
//! The switch notes, by its own clock, when each rank's packets come and its sums leave. Ranks
//! fetch only differences of those times, after their calls, so no clocks need agree and no packet
//! grows. Only the first channel is timed, as it has a part of every call.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{CallHash, CallId, Rank};

/// How many of a job's latest calls the switch remembers.
pub const LOGGED_CALLS: usize = 256;

/// A timed packet tells its call's number in these bits of the call hash.
const NUMBER_BITS: u64 = 0xffff;

/// The hash that the packets of a timed call carry.
pub(crate) fn numbered(hash: CallHash, CallId(id): CallId) -> CallHash {
    CallHash(hash.0 & !NUMBER_BITS | id & NUMBER_BITS)
}

/// One call of one rank, in nanoseconds. A time that is not known yet is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    hash: u64,
    /// Of its first packet.
    arrived: u64,
    /// Of its latest sum.
    departed: u64,
    /// The time in which the switch had all the packets of some sum, and had not sent it.
    held: u64,
}

/// One rank's latest calls.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RankLog([Record; LOGGED_CALLS]);

impl Default for RankLog {
    fn default() -> RankLog {
        RankLog([Record::default(); LOGGED_CALLS])
    }
}

impl RankLog {
    pub fn note_arrival(&mut self, call: CallHash, arrived: u64) {
        let record = self.entry(call);
        if record.arrived == 0 {
            record.arrived = arrived;
        }
    }

    /// For a sum whose last packet came at `completed`. Another thread may not yet have noted the
    /// rank's own arrival.
    pub fn note_departure(&mut self, call: CallHash, completed: u64, departed: u64) {
        let record = self.entry(call);
        record.held += departed.saturating_sub(completed.max(record.departed));
        record.departed = departed.max(record.departed);
    }

    fn entry(&mut self, CallHash(hash): CallHash) -> &mut Record {
        let record = &mut self.0[hash as usize % LOGGED_CALLS];
        if record.hash != hash {
            *record = Record {
                hash,
                ..Record::default()
            };
        }
        record
    }

    fn record(&self, CallId(id): CallId) -> Option<&Record> {
        let record = &self.0[id as usize % LOGGED_CALLS];
        (record.arrived != 0 && record.departed != 0 && (record.hash ^ id) & NUMBER_BITS == 0)
            .then_some(record)
    }
}

/// What one call of one rank has spent at the switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SwitchTime {
    /// From its first packet to the last rank's first.
    pub straggler_ns: u64,
    /// From the last packet of each of its sums until that sum left, with overlaps counted once.
    pub switch_ns: u64,
}

impl SwitchTime {
    /// `logs` has one for each rank. `None` unless they all have the call.
    pub fn of(logs: &[RankLog], rank: Rank, call: CallId) -> Option<SwitchTime> {
        let own = logs.get(rank.index())?.record(call)?;
        let mut arrivals = logs.iter().map(|log| Some(log.record(call)?.arrived));
        let last = arrivals.try_fold(0, |last, arrived| Some(arrived?.max(last)))?;
        Some(SwitchTime {
            straggler_ns: last - own.arrived,
            switch_ns: own.held,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(id: u64) -> CallHash {
        numbered(CallHash(7).with(id), CallId(id))
    }

    fn times(logs: &[RankLog], id: u64) -> Vec<Option<(u64, u64)>> {
        let ranks = (0..logs.len() as u16).map(Rank);
        let times = ranks.map(|rank| SwitchTime::of(logs, rank, CallId(id)));
        Vec::from_iter(times.map(|it| it.map(|it| (it.straggler_ns, it.switch_ns))))
    }

    #[test]
    fn early_ranks_wait_for_the_last_and_a_repeat_does_not_move_an_arrival() {
        let mut logs = [RankLog::default(); 2];
        logs[0].note_arrival(hash(5), 1000);
        logs[0].note_arrival(hash(5), 1500);
        logs[1].note_arrival(hash(5), 1700);
        assert_eq!(times(&logs, 5), [None, None]);
        logs[0].note_departure(hash(5), 1700, 1900);
        logs[1].note_departure(hash(5), 1700, 1950);
        assert_eq!(times(&logs, 5), [Some((700, 200)), Some((0, 250))]);
    }

    #[test]
    fn an_arrival_may_be_noted_after_its_sums_departure() {
        let mut logs = [RankLog::default()];
        logs[0].note_departure(hash(1), 100, 130);
        assert_eq!(times(&logs, 1), [None]);
        logs[0].note_arrival(hash(1), 100);
        assert_eq!(times(&logs, 1), [Some((0, 30))]);
    }

    #[test]
    fn sums_that_are_held_together_count_once() {
        let mut logs = [RankLog::default()];
        logs[0].note_arrival(hash(1), 100);
        for (completed, departed) in [(100, 200), (100, 200), (150, 230), (900, 910)] {
            logs[0].note_departure(hash(1), completed, departed);
        }
        assert_eq!(times(&logs, 1), [Some((0, 140))]);
    }

    #[test]
    fn a_call_is_not_taken_for_the_one_that_has_its_place() {
        let (mut logs, later) = ([RankLog::default()], 3 + LOGGED_CALLS as u64);
        logs[0].note_arrival(hash(3), 100);
        logs[0].note_departure(hash(3), 100, 110);
        assert_eq!(times(&logs, later), [None]);
        logs[0].note_arrival(hash(later), 500);
        logs[0].note_departure(hash(later), 500, 530);
        assert_eq!(times(&logs, 3), [None]);
        assert_eq!(times(&logs, later), [Some((0, 30))]);
    }
}
