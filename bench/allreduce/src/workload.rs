//! How many calls a round makes.

use serde::{Deserialize, Serialize};

use crate::{ElementType, Load, Settings, Size};

/// The most calls between two exchanges of times.
pub(crate) const MAX_BATCH: u64 = 4096;
/// For each size and round, unless the number of calls is given.
const BUDGET_NS: u64 = 300_000_000;
const DEFAULT_MAX_CALLS: u64 = 50_000;

/// One round's work, the same for every system.
#[derive(Serialize, Deserialize)]
pub(crate) struct Workload {
    pub(crate) sizes: Vec<Size>,
    pub(crate) loads: Vec<Load>,
    pub(crate) breakdown: bool,
    pub(crate) element: ElementType,
    pub(crate) block: bool,
    pub(crate) warm_up: Limits,
    pub(crate) limits: Limits,
}

/// What one result is of.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) size: Size,
    /// Without one, calls are made back to back.
    pub(crate) load: Option<Load>,
}

impl Case {
    /// In the order of their results.
    pub(crate) fn all(sizes: &[Size], loads: &[Load]) -> impl Iterator<Item = Case> {
        sizes.iter().flat_map(move |&size| {
            let closed = loads.is_empty().then_some(None);
            let loads = loads.iter().copied().map(Some).chain(closed);
            loads.map(move |load| Case { size, load })
        })
    }
}

/// Calls go on past the minimum while they fit in the time budget.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub(crate) budget_ns: u64,
    pub(crate) min_calls: u64,
    pub(crate) max_calls: u64,
}

impl Workload {
    /// Where a launcher leaves it for its ranks.
    pub(crate) const FILE: &str = "workload.json";

    /// One for each repeat, or for each call if there are too few calls to go round.
    pub(crate) fn rounds(settings: &Settings) -> impl Iterator<Item = Workload> {
        let workloads = (0..settings.repeats).map(|round| Workload::new(settings, round));
        workloads.filter(|workload| workload.limits.max_calls > 0)
    }

    fn new(settings: &Settings, round: u64) -> Workload {
        let share = |calls| (calls + round) / settings.repeats;
        let share = settings.iterations.map(share);
        Workload {
            sizes: settings.sizes.clone(),
            loads: settings.loads.clone(),
            breakdown: settings.breakdown,
            element: settings.element,
            block: settings.block,
            warm_up: Limits {
                budget_ns: settings.warm_up.as_nanos() as u64,
                min_calls: u64::from(!settings.warm_up.is_zero()),
                max_calls: u64::MAX,
            },
            limits: Limits {
                budget_ns: BUDGET_NS,
                min_calls: share.unwrap_or(1),
                max_calls: share.unwrap_or(DEFAULT_MAX_CALLS),
            },
        }
    }
}

impl Limits {
    /// The size of the next batch, or 0 at the end. Batches at most double the calls made, so a
    /// lucky start cannot commit the ranks to a long wait.
    pub(crate) fn next_batch(self, done: u64, elapsed_ns: u64) -> u64 {
        if done < self.min_calls {
            return (self.min_calls - done).min(MAX_BATCH);
        }
        let fit = self.budget_ns.saturating_sub(elapsed_ns) / (elapsed_ns / done.max(1) + 1);
        fit.min(done).min(self.max_calls - done).min(MAX_BATCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn calls_within(limits: Limits, call_ns: u64) -> u64 {
        let mut done = 0;
        while let batch @ 1.. = limits.next_batch(done, done * call_ns) {
            done += batch;
        }
        done
    }

    fn calls(iterations: Option<u64>, call_ns: u64) -> u64 {
        let mut settings = Settings::new(Vec::new());
        settings.iterations = iterations;
        let rounds = Workload::rounds(&settings);
        rounds
            .map(|workload| calls_within(workload.limits, call_ns))
            .sum()
    }

    #[test]
    fn the_warm_up_lasts_as_long_as_it_is_told() {
        for (milliseconds, calls) in [(0, 0..=0), (2000, 199_000..=200_000)] {
            let mut settings = Settings::new(Vec::new());
            settings.warm_up = std::time::Duration::from_millis(milliseconds);
            assert!(calls.contains(&calls_within(Workload::new(&settings, 0).warm_up, 10_000)));
        }
    }

    #[test]
    fn a_given_number_of_calls_is_met_exactly_at_any_speed() {
        for iterations in [1, 2, 3, 100, 20_000] {
            assert_eq!(calls(Some(iterations), 1), iterations);
            assert_eq!(calls(Some(iterations), BUDGET_NS), iterations);
        }
    }

    #[test]
    fn otherwise_calls_fill_the_budget() {
        assert_eq!(calls(None, 1), 3 * DEFAULT_MAX_CALLS);
        assert!((890..=900).contains(&calls(None, 1_000_000)));
        assert_eq!(calls(None, 10 * BUDGET_NS), 3);
    }
}
