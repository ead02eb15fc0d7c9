//! A line search for the Wolfe conditions, one trial a sum.

use serde::{Deserialize, Serialize};

/// The share of the promised fall that a step must bring.
const SUFFICIENT_DECREASE: f64 = 1e-4;
/// A shortened step should go on until the slope has eased to this share.
const CURVATURE: f64 = 0.9;
/// After so many trials any fall will do, and after the next there is none to be had.
const STRICT_TRIALS: u32 = 12;
const MOST_TRIALS: u32 = 60;

/// The objective and its slope at some length.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Sample {
    length: f64,
    value: f64,
    slope: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct LineSearch {
    /// That of the current trial.
    pub length: f64,
    start: Sample,
    /// A rise of this much is rounding.
    slack: f64,
    /// The longest step that was too short, and the length of the shortest that was too long.
    short: Sample,
    long: f64,
    trials: u32,
}

pub(super) enum Outcome {
    Accepted,
    /// Another length is to be tried.
    Rejected,
    Exhausted,
}

impl LineSearch {
    pub(super) fn new(value: f64, slope: f64, slack: f64) -> LineSearch {
        let start = Sample {
            length: 0.0,
            value,
            slope,
        };
        LineSearch {
            length: 1.0,
            start,
            slack,
            short: start,
            long: 1.0,
            trials: 0,
        }
    }

    /// Takes the objective and its slope at the trial. The first may be infinite.
    pub(super) fn update(&mut self, value: f64, slope: f64) -> Outcome {
        let (start, length) = (self.start, self.length);
        let falls = value <= start.value + SUFFICIENT_DECREASE * length * start.slope + self.slack;
        let is_enough =
            !(1..STRICT_TRIALS).contains(&self.trials) || slope >= CURVATURE * start.slope;
        if falls && is_enough {
            return Outcome::Accepted;
        }
        self.trials += 1;
        let (short, mut share) = (self.short, 0.5);
        if falls {
            self.short = Sample {
                length,
                value,
                slope,
            };
        } else {
            // The minimum of a line that turns into a parabola. That is exact for a parabola, and
            // for a hinge. An exponential needs the plain cuts in between.
            let width = length - short.length;
            let excess = value - short.value - short.slope * width;
            let fitted = 1.0 - 2.0 * excess * slope / ((slope - short.slope).powi(2) * width);
            let is_usable = self.trials % 2 == 1 && fitted > 0.0 && fitted < 1.0;
            (self.long, share) = (length, if is_usable { fitted } else { 0.2 });
        }
        self.length = self.short.length + share * (self.long - self.short.length);
        match self.trials < MOST_TRIALS {
            true => Outcome::Rejected,
            false => Outcome::Exhausted,
        }
    }
}
