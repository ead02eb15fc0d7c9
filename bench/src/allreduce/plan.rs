//! How many calls a round makes.

use serde::{Deserialize, Serialize};

use super::{ElementType, Settings, Size};

/// The most calls between two exchanges of times.
const MAX_BATCH: u64 = 4096;
/// For each size, over all rounds, unless the number of calls is given.
const BUDGET_NS: u64 = 900_000_000;
const DEFAULT_MAX_CALLS: u64 = 150_000;

pub(super) const WARM_UP: Limits = Limits {
    budget_ns: 50_000_000,
    min_calls: 1,
    max_calls: MAX_BATCH,
};

/// One round's work, the same for every system.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) sizes: Vec<Size>,
    pub(super) element: ElementType,
    pub(super) limits: Limits,
}

/// Calls go on past the minimum while they fit in the time budget.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Limits {
    pub(super) budget_ns: u64,
    pub(super) min_calls: u64,
    pub(super) max_calls: u64,
}

impl Plan {
    /// Round number `round` of `rounds`. It has no calls if there are too few to go round.
    pub(super) fn new(settings: &Settings, round: u64, rounds: u64) -> Plan {
        let share = settings.iterations.map(|calls| (calls + round) / rounds);
        Plan {
            sizes: settings.sizes.clone(),
            element: settings.element,
            limits: Limits {
                budget_ns: BUDGET_NS / rounds,
                min_calls: share.unwrap_or(1),
                max_calls: share.unwrap_or(DEFAULT_MAX_CALLS / rounds),
            },
        }
    }
}

impl Limits {
    /// The size of the next batch, or 0 at the end. Batches at most double the calls made, so a
    /// lucky start cannot commit the ranks to a long wait.
    pub(super) fn next_batch(self, done: u64, elapsed_ns: u64) -> u64 {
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

    fn calls(iterations: Option<u64>, call_ns: u64) -> u64 {
        let mut settings = Settings::new(Vec::new());
        settings.iterations = iterations;
        let round = |round| {
            let (limits, mut done) = (Plan::new(&settings, round, 3).limits, 0);
            while let batch @ 1.. = limits.next_batch(done, done * call_ns) {
                done += batch;
            }
            done
        };
        (0..3).map(round).sum()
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
        assert_eq!(calls(None, 1), DEFAULT_MAX_CALLS);
        assert!((890..=900).contains(&calls(None, 1_000_000)));
        assert_eq!(calls(None, 10 * BUDGET_NS), 3);
    }
}
