//! The confidence interval of a median.
//!
//! Calls that follow each other are not independent, so the sample is the repeats' medians. Each
//! falls below the true median as a coin falls, whatever their distribution. So the k-th least and
//! the k-th largest enclose it unless fewer than k fall on one side.

use crate::latency::Latency;

pub(crate) const LEVEL: f64 = 0.95;
/// The chance that so many coins fall alike is still a normal `f64`.
pub(crate) const MAX_REPEATS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Interval {
    pub low: f64,
    pub high: f64,
    /// At least [`LEVEL`] from six repeats on.
    pub coverage: f64,
}

impl Interval {
    /// The narrowest that reaches [`LEVEL`], or else the whole range.
    fn of_median(sample: &[f64]) -> Option<Interval> {
        let count = sample.len();
        if count < 2 {
            return None;
        }
        let mut sorted = sample.to_vec();
        sorted.sort_by(f64::total_cmp);
        // The chances that exactly, and that at most, `left_out` fall on one given side.
        let mut exactly = 0.5_f64.powi(count as i32);
        let (mut at_most, mut left_out) = (exactly, 0);
        loop {
            exactly *= (count - left_out) as f64 / (left_out + 1) as f64;
            if 1.0 - 2.0 * (at_most + exactly) < LEVEL {
                return Some(Interval {
                    low: sorted[left_out],
                    high: sorted[count - 1 - left_out],
                    coverage: 1.0 - 2.0 * at_most,
                });
            }
            (at_most, left_out) = (at_most + exactly, left_out + 1);
        }
    }

    /// In percent, rounded down so as to claim no more than holds.
    pub(crate) fn percent(&self) -> f64 {
        (self.coverage * 1e3).floor().min(999.0) / 10.0
    }
}

impl Latency {
    /// Fast repeats hold more calls, so the median of all calls can lie outside the repeats'
    /// interval. That is then widened to hold it, which loses no coverage.
    pub(crate) fn interval(&self) -> Option<Interval> {
        let (median, interval) = (self.median()?, Interval::of_median(&self.repeats)?);
        Some(Interval {
            low: interval.low.min(median),
            high: interval.high.max(median),
            ..interval
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_and_coverage_are_those_of_the_sign_test() {
        for (count, low, high, percent) in [
            (2, 1, 2, 50.0),
            (3, 1, 3, 75.0),
            (5, 1, 5, 93.7),
            (6, 1, 6, 96.8),
            (8, 1, 8, 99.2),
            (9, 2, 8, 96.0),
            (20, 6, 15, 95.8),
            (100, 40, 61, 96.4),
            (1000, 469, 532, 95.3),
        ] {
            let sample = Vec::from_iter((1..=count).rev().map(f64::from));
            let found = Interval::of_median(&sample).unwrap();
            let expected = (low.into(), high.into(), percent);
            assert_eq!((found.low, found.high, found.percent()), expected);
        }
        assert_eq!(Interval::of_median(&[1.0]), None);
    }

    #[test]
    fn a_skewed_median_is_covered_as_often_as_stated() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [3, 6, 9, 30] {
            let mut draw = || {
                let sample = Vec::from_iter((0..count).map(|_| -(1.0 - random.f64()).ln()));
                Interval::of_median(&sample).unwrap()
            };
            let all = Vec::from_iter((0..20_000).map(|_| draw()));
            let covers = |it: &&Interval| (it.low..=it.high).contains(&2_f64.ln());
            let share = all.iter().filter(covers).count() as f64 / all.len() as f64;
            assert!((share - all[0].coverage).abs() < 0.01, "{count}: {share}");
        }
    }
}
