//! The first sum of a run: the means and spreads from which all owners get one frame.

use wiresum_workers::Family;
use wiresum_workers::local::Frame;
use zerocopy::IntoBytes;

use super::words::{TALLY_WORDS, Tally, WIDE, from_wide, to_wide};
use crate::Error;
use crate::bytes::floats;
use crate::charter::Charter;
use crate::data::Rows;

/// Keeps a scale, and a weight times a value, within `f32`.
const MAX_SCALE: f64 = 1e15;

/// The length of the vector.
pub(crate) fn moment_words(charter: &Charter) -> usize {
    2 * WIDE * (charter.columns.features + 1) + TALLY_WORDS
}

/// `share` times the mean and the mean square of each feature, and then of a regression's label.
pub(crate) fn moments(charter: &Charter, rows: &Rows, share: f64) -> Result<Vec<i32>, Error> {
    let features = charter.columns.features;
    let mut sums = vec![[0.0; 2]; features + 1];
    let mut add = |column: usize, value: f64| {
        sums[column][0] += value;
        sums[column][1] += value * value;
    };
    for (row, &target) in rows.targets.iter().enumerate() {
        rows.matrix
            .for_each_nonzero(row, |column, value| add(column, value.into()));
        if !charter.plan.model.is_classifier() {
            add(features, target);
        }
    }
    let mut words = Vec::with_capacity(moment_words(charter));
    for (at, sum) in sums.as_flattened().iter().enumerate() {
        let too_large = || {
            let what = match at / 2 < features {
                true => format!("feature {}", at / 2 + 1),
                false => "the label".into(),
            };
            Error::usage(format!(
                "{what} has values beyond 1e15, which a federation cannot sum; rescale it"
            ))
        };
        words.extend(to_wide(sum * share / rows.targets.len() as f64).ok_or_else(too_large)?);
    }
    Ok(Tally::default().append_to(words))
}

/// Where a run starts.
pub(super) struct Start {
    pub frame: Frame,
    /// The bias of a model with no weights, in the frame.
    pub bias: f32,
    /// The size of a parameter, roughly.
    pub unit: f64,
}

/// From the sum of the moments of owners whose shares add up to `share`.
pub(super) fn start(charter: &Charter, sum: &[i32], share: f64) -> Start {
    let mean_and_variance = |words: &[i32]| {
        let (mean, square) = (
            from_wide(&words[..WIDE]) / share,
            from_wide(&words[WIDE..]) / share,
        );
        // Rounding makes a difference of less than this meaningless.
        (mean, (square - mean * mean).max(square * 1e-12).max(0.0))
    };
    let mut columns: Vec<_> = sum.chunks_exact(2 * WIDE).map(mean_and_variance).collect();
    let (mean, variance) = columns.pop().unwrap_or_default();
    let rate = mean.max(1e-12);
    // The curvature of the loss at the start.
    let (curvature, bias, unit) = match charter.plan.model {
        Family::Linear => (1.0, mean, variance.sqrt()),
        Family::Poisson => (rate, libm::log(rate), (variance / rate).sqrt()),
        Family::Svm => (2.0, 0.0, 1.0),
        _ => (0.25, 0.0, 1.0),
    };
    let scale = |&(_, variance): &(f64, f64)| match curvature * variance + charter.plan.l2 {
        0.0 => 1.0,
        total => (1.0 / total.sqrt()).min(MAX_SCALE) as f32,
    };
    let frame = Frame {
        centres: columns.iter().map(|&(mean, _)| mean as f32).collect(),
        scales: columns.iter().map(scale).collect(),
        bias_scale: (1.0 / curvature.sqrt()) as f32,
    };
    Start {
        bias: (bias * curvature.sqrt()) as f32,
        unit: if unit > 0.0 { unit } else { 1.0 },
        frame,
    }
}

pub(crate) fn frame_to_bytes(frame: &Frame) -> Vec<u8> {
    [
        frame.centres.as_bytes(),
        frame.scales.as_bytes(),
        frame.bias_scale.as_bytes(),
    ]
    .concat()
}

pub(crate) fn frame_from_bytes(bytes: &[u8], features: usize) -> Option<Frame> {
    let mut centres = floats(bytes, 2 * features + 1)?;
    let mut scales = centres.split_off(features);
    scales.iter().all(|&scale| scale > 0.0).then_some(())?;
    Some(Frame {
        bias_scale: scales.pop()?,
        centres,
        scales,
    })
}
