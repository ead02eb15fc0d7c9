//! Fits the columns' centres and scales to the loss's present curvature, and measures the rows
//! that result. A change of coordinates only: no score changes.

use super::bias::Bias;
use super::residuals::Row;
use super::snapshot::FLATTEST;
use super::state::Saga;
use super::step_size::RowGeometry;
use crate::Error;
use crate::kernel::{Curvature, CurvatureSample, Products, WeightSet};
use crate::solver::random::SplitMix64;

/// The scales are out of date once the rows' curvature has changed by this share.
const STALE: f64 = 0.3;
/// A row's assumed curvature changes by at most this factor at a time, because it may be flat or
/// steep only briefly.
const FASTEST_CHANGE: f32 = 16.0;
/// The gap is not trusted while the scales assume this many times the true curvature.
const OVERSTATED: f32 = 4.0;
/// Rows that have gone flat may still set this much of one column's scale.
const FLAT_LEVERAGE: f64 = 0.5;
/// Such rows put off the end at most this often, which takes any of them to the least curvature.
/// Rows on the hinge of an SVM could otherwise put it off for ever.
pub(super) const MAX_OUTLIER_DOUBTS: usize = 16;
/// A row this many standard deviations out, for each row of the data, swamps the mean gradient.
const SWAMPING: f64 = 100.0;
/// Keeps the scales finite where every row is flat.
pub(super) const LEAST_CURVATURE: f32 = 1e-18;
/// The most pairs of rows that are compared.
const MAX_PAIRS: usize = 1024;

/// Whether the scales no longer suit the rows, counted plainly or by their norms.
pub(super) fn is_stale(rows: &[Row]) -> bool {
    let (mut change, mut total) = ([0.0; 2], [0.0; 2]);
    for row in rows {
        for (index, factor) in [1.0, f64::from(row.norm)].into_iter().enumerate() {
            change[index] += factor * f64::from((row.curvature - row.assumed_curvature).abs());
            total[index] += factor * f64::from(row.assumed_curvature);
        }
    }
    change[0] > STALE * total[0] || change[1] > STALE * total[1]
}

/// Whether the scales assume far more curvature than there is, which would understate the gap.
pub(super) fn is_overstated(rows: &[Row]) -> bool {
    let excess = |row: &Row| f64::from(row.assumed_curvature - OVERSTATED * row.curvature);
    rows.iter().map(excess).sum::<f64>() > 0.0
}

/// Whether rows that have gone flat could account for most of some column's scale. One huge value
/// that is already well classified does that, and hides the column's use for all other rows.
fn has_flat_outliers(rows: &[Row]) -> bool {
    let leverage = |row: &Row| {
        let excess = row.assumed_curvature - OVERSTATED * row.curvature.max(LEAST_CURVATURE);
        f64::from(excess.max(0.0)) * f64::from(row.norm)
    };
    rows.iter().map(leverage).sum::<f64>() > FLAT_LEVERAGE * rows.len() as f64
}

/// Whether some row is so far out that its first residuals left rounding errors in the `f32` mean
/// gradient which are large enough to move the optimum.
pub(super) fn has_swamping_row(rows: &[Row], mean_curvature: f64) -> bool {
    let limit = (SWAMPING * rows.len() as f64).powi(2) / mean_curvature;
    rows.iter().any(|row| f64::from(row.norm) > limit)
}

fn update_assumptions(rows: &mut [Row], mean: f32) {
    for row in rows {
        let least = (row.assumed_curvature / FASTEST_CHANGE).max(LEAST_CURVATURE);
        let most = (row.assumed_curvature + mean) * FASTEST_CHANGE;
        row.assumed_curvature = row.curvature.min(most).max(least);
    }
}

/// Draws each row with its chance, and always if that is 1 or more. Yields the chances too.
fn draw(
    random: &mut SplitMix64,
    chances: impl Iterator<Item = f64>,
) -> impl Iterator<Item = (u32, f64)> {
    (0..)
        .zip(chances)
        .filter(|&(_, chance)| random.unit() < chance)
        .map(|(row, chance)| (row, chance.min(1.0)))
}

/// About `count` rows and their weights. Rows with rare or outlying values have large norms, and
/// so are likely to be among them.
fn curvature_sample(
    random: &mut SplitMix64,
    rows: &[Row],
    weights: &[f32],
    count: usize,
) -> (Vec<u32>, Vec<f32>) {
    let terms = || {
        rows.iter()
            .zip(weights)
            .map(|(row, &weight)| (f64::from(weight), f64::from(row.norm)))
    };
    let mass: f64 = terms().map(|(weight, _)| weight).sum();
    let mean_norm = terms().map(|(weight, norm)| weight * norm).sum::<f64>() / mass;
    let chances =
        terms().map(|(weight, norm)| 0.5 * count as f64 * weight / mass * (1.0 + norm / mean_norm));
    draw(random, chances)
        .map(|(row, chance)| (row, weights[row as usize] / chance as f32))
        .unzip()
}

impl Saga<'_> {
    /// Whether outliers that have gone flat may be hiding some of the gap. They cannot if L2 alone
    /// bounds the gap of every column.
    pub(super) fn outliers_may_hide_gap(&mut self) -> Result<bool, Error> {
        if !has_flat_outliers(&self.residuals.rows) {
            return Ok(false);
        }
        let steep = FLATTEST * self.table.most_curvature() > self.problem.penalty.l2;
        self.job.world.any(steep)
    }

    /// The live weights must equal the snapshot. `first` reads every row.
    pub(super) fn recondition(&mut self, first: bool) -> Result<RowGeometry, Error> {
        let rows = &mut self.residuals.rows;
        if !first {
            update_assumptions(rows, self.residuals.bias.curvature as f32);
        }
        let count = rows.len();
        let weights: Vec<_> = rows
            .iter()
            .map(|row| row.assumed_curvature / count as f32)
            .collect();
        let every_row: Vec<_> = (0..count as u32).collect();
        let sampled = (!first && self.job.plan.sample_rows < count)
            .then(|| curvature_sample(&mut self.random, rows, &weights, self.job.plan.sample_rows));
        let all = CurvatureSample {
            rows: &every_row,
            weights: &weights,
        };
        let few = sampled
            .as_ref()
            .map_or(all, |(rows, weights)| CurvatureSample { rows, weights });

        let precondition = self.job.settings.step.is_none();
        let bias = &mut self.residuals.bias;
        bias.curvature = weights.iter().map(|&weight| f64::from(weight)).sum();
        bias.norm = if precondition {
            1.0 / bias.curvature
        } else {
            1.0
        };

        // The kernel's first origins only keep its sums accurate: the bias is still the raw one.
        if !first {
            self.shift_bias(-1.0)?;
        }
        let curvature = Curvature {
            all,
            few,
            mean_residual: &self.residuals.bias.mean_gradient,
            l2: self.problem.penalty.l2,
            precondition,
            complete: &|_| {},
        };
        self.batches
            .recondition(&mut *self.kernel, &mut self.table, &curvature)?;
        self.shift_bias(1.0)?;
        self.measure_rows(&weights)
    }

    pub(super) fn review_scales(&mut self) -> Result<(), Error> {
        let geometry = self.recondition(false)?;
        self.controller.set_geometry(&geometry);
        self.batches.pipeline.codec.reset(geometry.typical_norm);
        Ok(())
    }

    /// Turns the bias of the raw features into that of the centred ones (+1), or back (−1).
    pub(super) fn shift_bias(&mut self, direction: f64) -> Result<(), Error> {
        for version in [WeightSet::Live, WeightSet::Snapshot, WeightSet::Best] {
            let scores = self.centre_scores(version)?;
            for (bias, score) in self.residuals.bias.version(version).iter_mut().zip(scores) {
                *bias += direction * score;
            }
        }
        Ok(())
    }

    /// Compares rows drawn by curvature with each other, and with their neighbours in the file.
    fn measure_rows(&mut self, weights: &[f32]) -> Result<RowGeometry, Error> {
        let plan = &self.job.plan;
        let wanted =
            (plan.sample_rows / 4).clamp(64, MAX_PAIRS) as f64 / self.residuals.bias.curvature;
        let chances = weights.iter().map(|&weight| wanted * f64::from(weight));
        let mut sample: Vec<_> = draw(&mut self.random, chances)
            .map(|(row, _)| row)
            .collect();
        self.random.shuffle(&mut sample);
        // Only rows of one rank can be compared.
        sample.sort_by_key(|row| row % self.batches.shares());

        let strangers = self.compare(
            sample
                .iter()
                .copied()
                .zip(sample.iter().copied().cycle().skip(1)),
        )?;
        let few = if plan.run > 1 {
            &sample[..sample.len() / 4]
        } else {
            &[]
        };
        let neighbours = self.compare(
            few.iter()
                .map(|&row| (row, (row + 1) % weights.len() as u32)),
        )?;

        let mut shares = self.table.loss_shares(self.problem.penalty.l2);
        self.batches.sum_over_columns(&mut shares)?;
        let [dimensions, squared_shares] = shares;

        let bias = &mut self.residuals.bias;
        if self.job.settings.step.is_none() {
            // The bias can trade places with many weights at almost no cost in L2, which makes a
            // very flat direction. So it takes the longest steps that do not crowd the batch.
            let room = coherence(&strangers, bias).max(1.0 / plan.batch.max(8) as f64);
            bias.norm = bias.norm.max(0.5 * room * median_norm(&strangers, bias));
        }
        let typical_norm = median_norm(&strangers, bias);
        Ok(RowGeometry {
            coherence: coherence(&strangers, bias),
            run_coherence: coherence(&neighbours, bias),
            typical_norm,
            dimensions,
            penalty_share: (1.0 - squared_shares / dimensions).max(0.0),
            // A plane can separate about twice as many random points as it can pass through.
            capacity: 1.0 + f64::from(self.job.settings.family.is_classifier()),
            smoothness: typical_norm * bias.curvature,
        })
    }

    fn compare(&mut self, pairs: impl Iterator<Item = (u32, u32)>) -> Result<Vec<Products>, Error> {
        let mut products: Vec<_> = pairs
            .map(|(first, second)| {
                self.batches
                    .products(&*self.kernel, &self.table, first, second)
            })
            .collect();
        if !products.is_empty() {
            self.job.world.allreduce_f64(products.as_flattened_mut())?;
        }
        Ok(products)
    }
}

/// The root mean square of the pairs' cosines, or 1 if there are none.
fn coherence(pairs: &[Products], bias: &Bias) -> f64 {
    let squared_cosine = |&[first, second, cross]: &Products| {
        let cross = cross + bias.norm;
        cross / (first.max(0.0) + bias.norm) * cross / (second.max(0.0) + bias.norm)
    };
    (pairs.iter().map(squared_cosine).sum::<f64>() / pairs.len() as f64)
        .sqrt()
        .min(1.0)
}

fn median_norm(pairs: &[Products], bias: &Bias) -> f64 {
    let mut norms: Vec<_> = pairs.iter().map(|[first, ..]| first.max(0.0)).collect();
    norms.sort_by(f64::total_cmp);
    norms.get(norms.len() / 2).unwrap_or(&0.0) + bias.norm
}
