//! An open loop: calls are due at a fixed rate, whether or not those before them have returned.
//!
//! A call is timed from when it was due, so a stall counts for every call that it holds up. The
//! schedule stands still only while the ranks exchange their times, and keeps its backlog over that.

use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::worker::Worker;

const MAX_LOAD: f64 = 1e8;
/// Clocks that drift by 50 parts in a million part by 0.5 µs in this time.
const SYNC_INTERVAL: Duration = Duration::from_millis(10);
const SYNC_BARRIERS: usize = 9;
/// A sleep may end this late, and a yield that.
const SLEEP_SLACK: Duration = Duration::from_millis(1);
const YIELD_SLACK: Duration = Duration::from_micros(2);

/// Calls a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load(pub(crate) u64);

impl std::str::FromStr for Load {
    type Err = Error;

    fn from_str(text: &str) -> Result<Load, Error> {
        let is_valid = |rate: &f64| rate.fract() == 0.0 && (1.0..=MAX_LOAD).contains(rate);
        let rate = text.trim().parse().ok().filter(is_valid);
        rate.map(|rate| Load(rate as u64)).ok_or_else(|| {
            Error::Invalid(format!(
                "{text:?} is not a whole number of calls a second, from 1 to {MAX_LOAD}"
            ))
        })
    }
}

impl Load {
    /// Whether calls of these `times`, in nanoseconds, queued up more and more. However slight the
    /// overload, the quarters of them then take about 1, 3, 5 and 7 times some unit.
    pub(crate) fn has_overloaded(self, times: &[u64]) -> bool {
        let typical = |part: &[u64]| median(part.iter().map(|&time| time as f64));
        let quarters = Vec::from_iter(times.chunks_exact((times.len() / 4).max(1)).map(typical));
        let [first, second, third, last, ..] = quarters[..] else {
            return false;
        };
        let interval = 1e9 / self.0 as f64;
        second > first && third > second.max(interval) && last > third.max(3.0 * first)
    }
}

/// Its times are in nanoseconds since `origin`.
pub(crate) struct Schedule {
    origin: Instant,
    interval: f64,
    next: f64,
    /// When it was last resumed, or paused.
    changed: f64,
    /// How long it has run.
    span: f64,
}

impl Schedule {
    /// It is paused.
    pub(crate) fn new(Load(rate): Load) -> Schedule {
        let interval = 1e9 / rate as f64;
        Schedule {
            origin: Instant::now(),
            interval,
            next: interval,
            changed: 0.0,
            span: 0.0,
        }
    }

    fn now(&self) -> f64 {
        self.origin.elapsed().as_nanos() as f64
    }

    pub(crate) fn max_batch(&self) -> u64 {
        (SYNC_INTERVAL.as_nanos() as f64 / self.interval).max(1.0) as u64
    }

    pub(crate) fn span(&self) -> Duration {
        Duration::from_nanos(self.span as u64)
    }

    /// Rank 0's schedule goes on, and the others take it over. All ranks leave a barrier at nearly
    /// one moment, so a few of those show how their clocks differ.
    pub(crate) fn resume(&mut self, worker: &mut Worker) -> Result<(), Error> {
        let mut exits = [0.0; SYNC_BARRIERS];
        for exit in &mut exits {
            worker.barrier()?;
            *exit = self.now();
        }
        // By then the others should know.
        let start = self.now() + 4.0 * median(exits.windows(2).map(|pair| pair[1] - pair[0]));
        let own = [start, self.next - self.changed].into_iter().chain(exits);
        let mut first = Vec::from_iter(own.map(f64::to_bits));
        worker.broadcast(&mut first)?;
        let first = Vec::from_iter(first.into_iter().map(f64::from_bits));
        let offset = median(
            exits
                .iter()
                .zip(&first[2..])
                .map(|(own, theirs)| own - theirs),
        );
        self.changed = first[0] + offset;
        self.next = self.changed + first[1];
        self.wait_until(self.changed);
        Ok(())
    }

    pub(crate) fn pause(&mut self) {
        let now = self.now();
        self.span += now - std::mem::replace(&mut self.changed, now);
    }

    /// Waits for the next call to be due, and returns that moment, which may be long past.
    pub(crate) fn next_due(&mut self) -> Instant {
        let due = self.next;
        self.next += self.interval;
        self.wait_until(due)
    }

    fn wait_until(&self, time: f64) -> Instant {
        let end = self.origin + Duration::from_nanos(time as u64);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            if left > 2 * SLEEP_SLACK {
                thread::sleep(left - SLEEP_SLACK);
            } else if left > YIELD_SLACK {
                // Another rank, or the switch, may share the core.
                thread::yield_now();
            }
        }
        end
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_that_grows_is_overload_and_a_stall_is_not() {
        let queue = |service: &dyn Fn(u64) -> u64| {
            let mut free = 0;
            let times = Vec::from_iter((0..3000).map(|call| {
                free = (call * 10_000).max(free) + service(call);
                free - call * 10_000
            }));
            Load(100_000).has_overloaded(&times)
        };
        assert!(queue(&|_| 10_100) && queue(&|_| 90_000));
        assert!(!queue(&|_| 9_900) && !queue(&|call| 1_000 + call * 2));
        assert!(!queue(&|call| if call == 2300 { 4_000_000 } else { 9_000 }));
    }

    #[test]
    fn a_load_is_a_whole_number_of_calls_a_second() {
        assert_eq!(
            ["1", " 2e4"].map(|it| it.parse().ok()),
            [Some(Load(1)), Some(Load(20_000))]
        );
        for text in ["", "0", "-5", "1.5", "nan", "inf", "1e9", "10k"] {
            assert!(text.parse::<Load>().is_err(), "{text}");
        }
    }
}
