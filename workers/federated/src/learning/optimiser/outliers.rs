//! Columns in which some values dwarf the rest, such as 1e20 for "missing".
//!
//! Rounding hides the other rows of such a column from the Hessian, so a small Newton decrement
//! proves nothing there. The plain gradient must be small too, against the penalty's curvature.

use crate::config::Configuration;
use crate::data::Rows;
use crate::learning::fixed_point::EXTRA_WIDE;

use crate::learning::{Evaluator, Scaling};

/// A column has outliers if its standard deviation is this many times the spread of most of some
/// client's values. The Hessian resolves a thousand times more.
const OUTLIER_RATIO: f64 = 1e10;
/// That spread is judged by so many different values.
const SAMPLE: usize = 32;

/// The length of what [`append`] adds.
pub(super) fn len(config: &Configuration) -> usize {
    config.columns.features * (1 + EXTRA_WIDE.limbs * config.outputs())
}

/// Adds for each feature whether it has outliers, and `factor` times the summed gradient of its raw
/// weights. Returns whether all numbers fit.
pub(super) fn append(
    words: &mut Vec<i32>,
    evaluator: &Evaluator<'_>,
    scaling: &Scaling,
    point: &[f64],
    factor: f64,
) -> bool {
    let outputs = evaluator.outputs;
    let gradient = &evaluator.gradient(point).1[outputs..];
    let (spreads, mut fits) = (spreads(evaluator.rows, gradient.len() / outputs), true);
    for (feature, gradient) in gradient.chunks(outputs).enumerate() {
        let deviation = (scaling.summary.as_ref()).map_or(0.0, |all| all.variances[feature].sqrt());
        words.push((deviation > OUTLIER_RATIO * spreads[feature]).into());
        for value in gradient {
            fits &= EXTRA_WIDE.encode(value * factor, words);
        }
    }
    fits
}

/// From the median gap between different values, which a sentinel cannot move however common it is.
fn spreads(rows: &Rows, features: usize) -> Vec<f64> {
    let (mut samples, mut entries) = (vec![vec![0.0]; features], Vec::new());
    for row in 0..rows.targets.len() {
        rows.read(row, &mut entries);
        for &(column, value) in &entries {
            let sample = &mut samples[column];
            if sample.len() < SAMPLE && !sample.contains(&value) {
                sample.push(value);
            }
        }
    }
    let spread = |mut sample: Vec<f64>| {
        sample.sort_by(f64::total_cmp);
        let mut gaps: Vec<_> = sample.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(f64::total_cmp);
        let median = gaps.get(gaps.len().saturating_sub(1) / 2);
        median.map_or(f64::INFINITY, |gap| gap * gaps.len() as f64)
    };
    samples.into_iter().map(spread).collect()
}

/// From the sum of what [`append`] adds: a feature with outliers whose weights may hold a gap of
/// more than `allowed`. Without a penalty that is any.
pub(super) fn unproven(
    config: &Configuration,
    point: &[f64],
    sum: &[i32],
    allowed: f64,
) -> Option<usize> {
    let (outputs, l2) = (config.outputs(), config.plan.l2);
    let square = |(gradient, weight): (f64, &f64)| (gradient + l2 * weight).powi(2);
    let mut squares = 0.0;
    let mut features =
        (sum.chunks(1 + EXTRA_WIDE.limbs * outputs)).zip(point[outputs..].chunks(outputs));
    features.position(|(words, weights)| {
        if words[0] == 0 {
            return false;
        }
        let pairs = EXTRA_WIDE.decode(&words[1..]).zip(weights);
        squares += pairs.map(square).sum::<f64>();
        squares >= 2.0 * l2 * allowed
    })
}
