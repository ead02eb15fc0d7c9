//! Where the time of each call goes, with no clocks that must agree.
//!
//! A rank knows how long it has waited for the network, and the rest of the call is the host's. The
//! switch knows how long it has waited for the last rank, and how long it then took. What is left
//! of the rank's wait is the network's. A switch that says nothing still shows the straggler: the
//! last rank's wait is the shortest.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wiresum_netio::{Timestamps, clock_cost};
use wiresum_protocol::timing::{LOGGED_CALLS, SwitchTime};

use crate::Error;
use crate::series::Counts;
use crate::worker::Worker;

/// The switch must still remember a batch after the ranks' own calls that follow it.
pub(crate) const MAX_BATCH: u64 = LOGGED_CALLS as u64 - 16;

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Parts {
    pub(crate) host: u64,
    pub(crate) network: u64,
    pub(crate) switch: u64,
    pub(crate) straggler: u64,
}

impl Parts {
    /// In a call of many packets the parts overlap. Each moment then goes to the first of host,
    /// straggler and switch, so that they still add up.
    fn of(total: u64, waited: u64, at_switch: SwitchTime) -> Parts {
        let waited = waited.min(total);
        let straggler = at_switch.straggler_ns.min(waited);
        let switch = at_switch.switch_ns.min(waited - straggler);
        Parts {
            host: total - waited,
            network: waited - straggler - switch,
            switch,
            straggler,
        }
    }
}

impl std::ops::AddAssign for Parts {
    fn add_assign(&mut self, other: Parts) {
        self.host += other.host;
        self.network += other.network;
        self.switch += other.switch;
        self.straggler += other.straggler;
    }
}

/// What one round has found. It is of the slowest rank of each call.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Breakdown {
    pub(crate) calls: u64,
    pub(crate) sums: Parts,
    /// As the switch has measured them. One that says nothing leaves this empty.
    pub(crate) switch_times: Counts,
    pub(crate) clock_ns: u64,
    pub(crate) switch_clock_ns: Option<u64>,
    /// The worst that any rank has used.
    pub(crate) timestamps: String,
}

/// One rank's part in that.
pub(crate) struct Stopwatch {
    switch_clock: Option<Duration>,
    /// Of the batch's calls so far.
    waits: Vec<u64>,
    /// Of the calls in which this rank was the slowest.
    calls: u64,
    sums: Parts,
    switch_times: Vec<u64>,
    timestamps: Timestamps,
}

impl Stopwatch {
    /// `switch_clock` is what [`Worker::time_in_switch`] has returned.
    pub(crate) fn new(switch_clock: Option<Duration>) -> Stopwatch {
        Stopwatch {
            switch_clock,
            waits: Vec::with_capacity(MAX_BATCH as usize),
            calls: 0,
            sums: Parts::default(),
            switch_times: Vec::new(),
            timestamps: Timestamps::Nic,
        }
    }

    pub(crate) fn restart(self) -> Stopwatch {
        Stopwatch::new(self.switch_clock)
    }

    pub(crate) fn note_call(&mut self, worker: &mut Worker) {
        let wait = worker.take_wait();
        self.waits.push(wait.time.as_nanos() as u64);
        self.timestamps = self.timestamps.min(wait.source);
    }

    /// `calls` are the numbers of a batch's calls, which took this rank `times`.
    pub(crate) fn finish_batch(
        &mut self,
        worker: &mut Worker,
        calls: Range<u64>,
        times: &[u64],
    ) -> Result<(), Error> {
        // The largest key is that of one slowest rank, and the largest complement the shortest wait.
        let (rank, ranks) = (worker.rank as u64, worker.world_size as u64);
        let key = |time: u64| time * ranks + rank;
        let both = times.iter().zip(&self.waits);
        let mut extremes = Vec::from_iter(both.map(|(&time, &wait)| [key(time), !wait]));
        worker.max(extremes.as_flattened_mut())?;
        let measured = self
            .switch_clock
            .map(|_| worker.switch_times(calls))
            .transpose()?;
        for (index, (waited, [slowest, shortest])) in self.waits.drain(..).zip(extremes).enumerate()
        {
            let inferred = SwitchTime {
                straggler_ns: waited - !shortest,
                switch_ns: 0,
            };
            let at_switch = measured.as_ref().map_or(Some(inferred), |all| all[index]);
            if let Some(at_switch) = at_switch.filter(|_| slowest == key(times[index])) {
                self.calls += 1;
                self.sums += Parts::of(times[index], waited, at_switch);
                self.switch_times
                    .extend(measured.as_ref().map(|_| at_switch.switch_ns));
            }
        }
        Ok(())
    }

    /// Of all ranks together.
    pub(crate) fn finish(self, worker: &mut Worker) -> Result<Breakdown, Error> {
        let own = (
            self.calls,
            self.sums,
            Counts::of(self.switch_times),
            self.timestamps as usize,
        );
        let all = worker.gather(&own)?;
        let worst = all.iter().map(|&(.., timestamps)| timestamps).min();
        let mut breakdown = Breakdown {
            clock_ns: clock_cost().as_nanos() as u64,
            switch_clock_ns: self.switch_clock.map(|it| it.as_nanos() as u64),
            timestamps: worst
                .and_then(Timestamps::from_repr)
                .unwrap_or(self.timestamps)
                .to_string(),
            ..Breakdown::default()
        };
        for (calls, sums, switch_times, _) in all {
            breakdown.calls += calls;
            breakdown.sums += sums;
            breakdown.switch_times.merge(switch_times);
        }
        Ok(breakdown)
    }
}

#[cfg(test)]
mod tests;
