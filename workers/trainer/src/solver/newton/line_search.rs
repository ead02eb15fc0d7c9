//! How far to go along a direction. The scores are linear in that, so a trial reads no features.

use crate::Error;
use crate::solver::objective::Objective;

/// A length is good enough once the slope has fallen to this share of the first.
const LEVEL: f64 = 0.1;
/// Enough to find a step's size, and then to halve its interval down to the last bit.
const MAX_TRIALS: usize = 80;
/// The relative rise of the objective that is only rounding.
const NOISE: f64 = 1e-14;
/// See [`Objective::leap`].
const LEAPS: [f64; 2] = [1024.0, 32.0];

/// A ray along which no weight changes its sign, if there is an L1 penalty.
pub(super) struct Line<'a> {
    scores: &'a [f64],
    changes: &'a [f64],
    /// The penalty's value, slope and curvature at the start.
    penalty: [f64; 3],
    longest: f64,
}

fn is_no_worse(value: f64, other: f64) -> bool {
    value <= other + NOISE * other.abs()
}

impl Line<'_> {
    pub(super) fn at_most(self, length: f64) -> Self {
        let longest = self.longest.min(length);
        Self { longest, ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Trial {
    pub length: f64,
    pub value: f64,
    slope: f64,
}

impl Objective<'_> {
    /// `changes` are the scores of `direction`.
    pub(super) fn line<'a>(
        &self,
        (point, scores): (&[f64], &'a [f64]),
        (direction, changes): (&[f64], &'a [f64]),
        longest: f64,
    ) -> Result<Line<'a>, Error> {
        let (penalty, mut sums) = (self.problem.penalty, [0.0; 2]);
        for (&weight, &step) in point[..self.weights()].iter().zip(direction) {
            let sign = if weight == 0.0 { step } else { weight }.signum();
            sums[0] += (penalty.l2 * weight + penalty.l1 * sign) * step;
            sums[1] += penalty.l2 * step * step;
        }
        self.job.sum_over_columns(&mut sums)?;
        Ok(Line {
            scores,
            changes,
            penalty: [self.penalty(point)?, sums[0], sums[1]],
            longest,
        })
    }

    fn try_length(&self, line: &Line<'_>, length: f64) -> Result<Trial, Error> {
        let outputs = self.job.outputs;
        let [mut moved, mut residuals, mut ignored] = [(); 3].map(|()| vec![0.0; outputs]);
        let rows = line
            .scores
            .chunks(outputs)
            .zip(line.changes.chunks(outputs));
        let mut sums = [0.0; 2];
        for ((target, weight), (scores, changes)) in self.rows().zip(rows) {
            for ((moved, score), change) in moved.iter_mut().zip(scores).zip(changes) {
                *moved = score + length * change;
            }
            self.loss
                .derivatives(&moved, target, &mut residuals, &mut ignored);
            let slope: f64 = residuals.iter().zip(changes).map(|(a, b)| a * b).sum();
            sums[0] += weight * self.loss.value(&moved, target);
            sums[1] += weight * slope;
        }
        self.job.sum_over_rows(&mut sums)?;
        let [value, slope, curvature] = line.penalty;
        Ok(Trial {
            length,
            value: sums[0] + value + length * (slope + 0.5 * length * curvature),
            slope: sums[1] + slope + length * curvature,
        })
    }

    /// A length near the best. It goes by the slope, which rounding hides far later than the value.
    pub(super) fn search(&self, line: &Line<'_>) -> Result<Trial, Error> {
        let start = self.try_length(line, 0.0)?;
        let is_as_good = |trial: &Trial, other: &Trial| is_no_worse(trial.value, other.value);
        let (mut short, mut long) = (start, None);
        let mut inside = None;
        let (mut length, mut shrink) = (line.longest.min(1.0), 0.5);
        for _ in 0..if start.slope < 0.0 { MAX_TRIALS } else { 0 } {
            let trial = self.try_length(line, length)?;
            let is_level = trial.slope.abs() <= -LEVEL * start.slope;
            let is_short = trial.slope < 0.0 && trial.value.is_finite();
            if (is_level && is_as_good(&trial, &start)) || (is_short && length >= line.longest) {
                return Ok(trial);
            }
            match is_short {
                true => short = trial,
                false => {
                    (long, inside) = (
                        Some(trial),
                        inside
                            .filter(|inside| is_as_good(inside, &short))
                            .or(Some(trial)),
                    )
                }
            }
            length = match long {
                None => line.longest.min(2.0 * length),
                Some(_) if short.length == 0.0 => {
                    let next = length * shrink;
                    shrink = (shrink * shrink).max(1e-20);
                    next
                }
                Some(long) if long.length > 4.0 * short.length => {
                    long.length.sqrt() * short.length.sqrt()
                }
                Some(long) => 0.5 * (short.length + long.length),
            };
        }
        // A row is a wall too steep to stop on. Ending just inside it lets the next Hessian see it.
        Ok(inside
            .filter(|inside| is_as_good(inside, &short))
            .unwrap_or(short))
    }

    /// A row with one huge value keeps its column's curvature huge long after its loss has stopped
    /// mattering, and each Newton step moves its score by only 1. This takes many such steps at
    /// once, if that costs nothing.
    pub(super) fn leap(&self, line: &Line<'_>, value: f64) -> Result<Option<Trial>, Error> {
        for length in LEAPS.into_iter().filter(|&length| length <= line.longest) {
            let trial = self.try_length(line, length)?;
            if is_no_worse(trial.value, value) {
                return Ok(Some(trial));
            }
        }
        Ok(None)
    }
}
