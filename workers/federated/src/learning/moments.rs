//! The first sums of a run: the mean and spread of every column.

use zerocopy::IntoBytes;

use super::fixed_point::{EXTRA_WIDE, FixedPoint, METRICS_LEN, Metrics, WIDE};
use crate::Error;
use crate::bytes::decode;
use crate::config::Configuration;
use crate::data::Rows;
use crate::error::ensure_usage;

/// A column whose mean is this many times its spread loses too much of that to rounding.
const LARGE_OFFSET: f64 = 1e3;

/// Up to so many features, moments have twice the limbs, and hold the square of any `f32`.
const FEW_FEATURES: usize = 4096;

fn encoding(config: &Configuration) -> FixedPoint {
    match config.columns.features <= FEW_FEATURES {
        true => EXTRA_WIDE,
        false => WIDE,
    }
}

/// What is known of the rows of all clients together. The *columns* are the features, and then a
/// regression's label.
#[derive(Clone, Debug)]
pub(crate) struct ColumnSummary {
    pub means: Vec<f64>,
    pub variances: Vec<f64>,
    /// The share of each class.
    pub classes: Vec<f64>,
    /// The rows behind it, or 0 for a private estimate.
    pub rows: f64,
}

/// The length of the vector.
pub(crate) fn moments_len(config: &Configuration) -> usize {
    encoding(config).limbs * (ColumnSummary::count(config) - 1) + METRICS_LEN
}

/// The mean and the mean square of each column's distance from its origin.
pub(crate) fn own_moments(config: &Configuration, rows: &Rows, origins: &[f64]) -> Vec<[f64; 2]> {
    let (features, count) = (config.columns.features, rows.targets.len());
    let (mut sums, mut zeros) = (vec![[0.0; 2]; features + 1], vec![count; features + 1]);
    let mut entries = Vec::new();
    for (row, &target) in rows.targets.iter().enumerate() {
        rows.read(row, &mut entries);
        entries.extend((!config.plan.model.is_classifier()).then_some((features, target)));
        for &(column, value) in &entries {
            let distance = value - origins[column];
            sums[column][0] += distance;
            sums[column][1] += distance * distance;
            zeros[column] -= 1;
        }
    }
    for (([sum, squares], zeros), origin) in sums.iter_mut().zip(zeros).zip(origins) {
        *sum = (*sum - zeros as f64 * origin) / count as f64;
        *squares = (*squares + zeros as f64 * origin * origin) / count as f64;
    }
    sums
}

/// `share` times [`own_moments`], and then the share of each class.
pub(crate) fn moments(
    config: &Configuration,
    rows: &Rows,
    origins: &[f64],
    share: f64,
) -> Result<Vec<i32>, Error> {
    let mut classes = vec![0.0; config.classes.len()];
    if config.plan.model.is_classifier() {
        let each = 1.0 / rows.targets.len() as f64;
        (rows.targets.iter()).for_each(|&class| classes[class as usize] += each);
    }
    let own = own_moments(config, rows, origins);
    let mut words = Vec::with_capacity(moments_len(config));
    for (at, value) in own.as_flattened().iter().chain(&classes).enumerate() {
        ensure_usage!(
            encoding(config).encode(value * share, &mut words),
            "{} has values too large for this federation to sum; rescale it",
            config.columns.describe(at / 2)
        );
    }
    Ok(Metrics::default().append_to(words))
}

impl ColumnSummary {
    /// `sum` adds the [`moments`] about some origins, and gives the part of the shares and the
    /// rows that it holds. It is called a second time if a column has a large offset.
    pub(crate) fn measure(
        config: &Configuration,
        mut sum: impl FnMut(&[f64]) -> Result<(Vec<i32>, f64, f64), Error>,
    ) -> Result<ColumnSummary, Error> {
        let mut about = |origins: &[f64]| {
            let (words, share, rows) = sum(origins)?;
            let numbers = encoding(config).decode(Metrics::split(&words).0);
            let mut numbers = Vec::from_iter(numbers.map(|number| number / share));
            let classes = numbers.split_off(2 * origins.len());
            // Rounding makes a variance of less than this meaningless.
            let column = |(&[mean, square], origin): (&[f64; 2], &f64)| {
                let variance = (square - mean * mean).max(square * 1e-12).max(0.0);
                (origin + mean, variance)
            };
            let pairs = numbers.as_chunks().0.iter();
            let (means, variances) = pairs.zip(origins).map(column).unzip();
            Ok(ColumnSummary {
                means,
                variances,
                classes,
                rows,
            })
        };
        let first = about(&vec![0.0; config.columns.features + 1])?;
        let origins = first.origins();
        match origins.iter().any(|&origin| origin != 0.0) {
            true => about(&origins),
            false => Ok(first),
        }
    }

    /// The mean of each column that has a large offset, and 0 for the others.
    pub(super) fn origins(&self) -> Vec<f64> {
        let origin = |(&mean, variance): (&f64, &f64)| match variance.sqrt() * LARGE_OFFSET {
            bound if mean.abs() > bound => mean,
            _ => 0.0,
        };
        self.means.iter().zip(&self.variances).map(origin).collect()
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let parts = [
            &self.means,
            &self.variances,
            &self.classes,
            &vec![self.rows],
        ];
        parts.map(|part| part.as_bytes()).concat()
    }

    pub(super) fn count(config: &Configuration) -> usize {
        2 * (config.columns.features + 1) + config.classes.len() + 1
    }

    pub(super) fn from_bytes(bytes: &[u8], config: &Configuration) -> Option<ColumnSummary> {
        let mut means = decode(bytes, ColumnSummary::count(config))?;
        let (rows, columns) = (means.pop()?, config.columns.features + 1);
        let classes = means.split_off(2 * columns);
        let variances = means.split_off(columns);
        let sound = variances.iter().all(|&variance| variance >= 0.0);
        sound.then_some(ColumnSummary {
            means,
            variances,
            classes,
            rows,
        })
    }
}
