//! Finding each column's centre and scale under differential privacy.
//!
//! Nothing bounds a raw column, so clients only vote: each says, from −1 to 1, on which side of the
//! present estimate its own value lies. Votes are clipped and noised like an update, and a
//! Kalman filter on each scale's logarithm narrows the query from sum to sum.

use wiresum_trainer::Family;

use super::moments::{ColumnSummary, own_moments};
use crate::config::Configuration;
use crate::data::Rows;

/// With more noise than this on the mean vote, the [`PRIVATE_SUMS`](crate::limits::PRIVATE_SUMS)
/// would find nothing.
const MOST_NOISE: f64 = 1.5;
/// A vote of ±1 on a centre stands for this many scales.
const CENTRE_REACH: f64 = 1.5;

#[derive(Clone, Copy)]
struct Estimate {
    centre: f64,
    /// The binary logarithm of the root-mean-square distance from the centre.
    log_scale: f64,
    /// The standard deviation of that.
    uncertainty: f64,
    /// The next vote is on the centre.
    centring: bool,
}

impl Estimate {
    /// The change of log-scale that a vote of ±1 stands for, or 0 in a vote on the centre.
    fn reach(&self) -> f64 {
        match self.centring {
            true => 0.0,
            false => 1.5 * self.uncertainty + 1.0,
        }
    }

    fn update(&mut self, vote: f64, noise: f64) {
        let reach = self.reach();
        if !std::mem::take(&mut self.centring) {
            let (prior, error) = (self.uncertainty.powi(2), (noise * reach).powi(2));
            self.log_scale += vote.clamp(-1.0, 1.0) * reach * prior / (prior + error);
            self.log_scale = self.log_scale.clamp(-50.0, 50.0);
            // A vote at the end of its range says only that the truth lies further on.
            if vote.abs() < (3.0 * noise).max(0.9) {
                self.uncertainty = (prior * error / (prior + error)).sqrt();
                self.centring = self.uncertainty < 1.0;
            }
        } else if vote.abs() > 2.0 * noise {
            let shift = vote.clamp(-1.0, 1.0) * CENTRE_REACH;
            self.centre += shift * libm::exp2(self.log_scale);
            // If the offset was all there is, only the vote's own error is left.
            let fall = -libm::log2(CENTRE_REACH * noise).clamp(-12.0, -1.0);
            let expected = 0.5 * fall * shift.powi(2).min(1.0);
            self.log_scale -= expected;
            self.uncertainty = self.uncertainty.hypot(expected);
        }
    }
}

pub(crate) struct PrivateScales(Vec<Estimate>);

fn columns(config: &Configuration) -> usize {
    config.columns.features + usize::from(!config.plan.model.is_classifier())
}

impl PrivateScales {
    pub(crate) fn new(config: &Configuration) -> PrivateScales {
        let estimate = Estimate {
            centre: 0.0,
            log_scale: 0.0,
            uncertainty: 10.0,
            centring: false,
        };
        PrivateScales(vec![estimate; config.columns.features + 1])
    }

    /// A vote of ±1 is sent as this share of the clipping norm.
    pub(crate) fn vote_length(config: &Configuration) -> f64 {
        1.0 / (columns(config) as f64).sqrt()
    }

    pub(crate) fn can_learn(noise: f64) -> bool {
        noise < MOST_NOISE
    }

    /// Each column's centre, log-scale and reach.
    pub(crate) fn query(&self) -> Vec<f64> {
        let numbers = |estimate: &Estimate| [estimate.centre, estimate.log_scale, estimate.reach()];
        self.0.iter().flat_map(numbers).collect()
    }

    /// Takes the mean votes, whose noise has this deviation. `is_last` keeps the centres as they
    /// are, since no vote on the scale about a new one would follow.
    pub(crate) fn update(&mut self, votes: impl Iterator<Item = f64>, noise: f64, is_last: bool) {
        for (estimate, vote) in self.0.iter_mut().zip(votes) {
            if !(is_last && estimate.centring) {
                estimate.update(vote, noise);
            }
        }
    }

    /// A column keeps the scale that it has unless the votes clearly say otherwise.
    pub(crate) fn summary(&self, config: &Configuration) -> ColumnSummary {
        let column = |estimate: &Estimate| {
            let is_known =
                estimate.uncertainty < 1.0 || estimate.log_scale.abs() > 2.5 * estimate.uncertainty;
            let log_scale = if is_known { estimate.log_scale } else { 0.0 };
            (estimate.centre, libm::exp2(2.0 * log_scale))
        };
        let (mut means, variances): (Vec<_>, Vec<_>) = self.0.iter().map(column).unzip();
        let label = config.columns.features;
        if config.plan.model == Family::Poisson && means[label] <= 0.0 {
            means[label] = variances[label].sqrt();
        }
        let classes = config.classes.len();
        ColumnSummary {
            means,
            variances,
            classes: vec![1.0 / classes as f64; classes],
            rows: 0.0,
        }
    }
}

/// A client's answer to a query, each from −1 to 1.
pub(crate) fn votes(config: &Configuration, rows: &Rows, query: &[f64]) -> Vec<f64> {
    let query: &[[f64; 3]] = query.as_chunks().0;
    let centres: Vec<_> = query.iter().map(|[centre, ..]| *centre).collect();
    let vote = |([mean, square], &[_, log_scale, reach]): ([f64; 2], &[f64; 3])| {
        let vote = match reach {
            0.0 => mean / (CENTRE_REACH * libm::exp2(log_scale)),
            _ => (0.5 * libm::log2(square) - log_scale) / reach,
        };
        // A column with nothing in it has no opinion.
        match square > 0.0 && !vote.is_nan() {
            true => vote.clamp(-1.0, 1.0),
            false => 0.0,
        }
    };
    let own = own_moments(config, rows, &centres);
    let mut votes: Vec<_> = own.into_iter().zip(query).map(vote).collect();
    votes[columns(config)..].fill(0.0);
    votes
}
