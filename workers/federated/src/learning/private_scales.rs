//! Finding each column's centre and scale under differential privacy.
//!
//! Nothing bounds a raw column, so owners only vote: each says, from −1 to 1, on which side of the
//! present guess its own value lies. Votes are clipped and blurred like an update, and a Kalman
//! filter on each scale's logarithm narrows the question from sum to sum.

use wiresum_trainer::Family;

use super::{Summary, own_moments};
use crate::charter::Charter;
use crate::data::Rows;

/// The most sums that it takes. Each costs as much ε as a round.
pub(crate) const PRIVATE_SUMS: u32 = 12;
/// With more noise than this on the mean vote, those sums would find nothing.
const MOST_NOISE: f64 = 1.5;
/// A vote of ±1 on a centre stands for this many scales.
const CENTRE_REACH: f64 = 1.5;

#[derive(Clone, Copy)]
struct Guess {
    centre: f64,
    /// The binary logarithm of the root-mean-square distance from the centre.
    level: f64,
    /// The standard deviation of that.
    doubt: f64,
    /// The next vote is on the centre.
    centring: bool,
}

impl Guess {
    /// The levels that a vote of ±1 stands for, or 0 in a vote on the centre.
    fn reach(&self) -> f64 {
        match self.centring {
            true => 0.0,
            false => 1.5 * self.doubt + 1.0,
        }
    }

    fn take(&mut self, vote: f64, noise: f64) {
        let reach = self.reach();
        if !std::mem::take(&mut self.centring) {
            let (prior, error) = (self.doubt.powi(2), (noise * reach).powi(2));
            self.level += vote.clamp(-1.0, 1.0) * reach * prior / (prior + error);
            self.level = self.level.clamp(-50.0, 50.0);
            // A vote at the end of its range says only that the truth lies further on.
            if vote.abs() < (3.0 * noise).max(0.9) {
                self.doubt = (prior * error / (prior + error)).sqrt();
                self.centring = self.doubt < 1.0;
            }
        } else if vote.abs() > 2.0 * noise {
            let shift = vote.clamp(-1.0, 1.0) * CENTRE_REACH;
            self.centre += shift * libm::exp2(self.level);
            // If the offset was all there is, only the vote's own error is left.
            let fall = -libm::log2(CENTRE_REACH * noise).clamp(-12.0, -1.0);
            let expected = 0.5 * fall * shift.powi(2).min(1.0);
            self.level -= expected;
            self.doubt = self.doubt.hypot(expected);
        }
    }
}

pub(crate) struct PrivateScales(Vec<Guess>);

fn columns(charter: &Charter) -> usize {
    charter.columns.features + usize::from(!charter.plan.model.is_classifier())
}

impl PrivateScales {
    pub(crate) fn new(charter: &Charter) -> PrivateScales {
        let guess = Guess {
            centre: 0.0,
            level: 0.0,
            doubt: 10.0,
            centring: false,
        };
        PrivateScales(vec![guess; charter.columns.features + 1])
    }

    /// A vote of ±1 is sent as this share of the clipping norm.
    pub(crate) fn vote_length(charter: &Charter) -> f64 {
        1.0 / (columns(charter) as f64).sqrt()
    }

    pub(crate) fn can_learn(noise: f64) -> bool {
        noise < MOST_NOISE
    }

    /// Each column's centre, level and reach.
    pub(crate) fn question(&self) -> Vec<f64> {
        let numbers = |guess: &Guess| [guess.centre, guess.level, guess.reach()];
        self.0.iter().flat_map(numbers).collect()
    }

    /// Takes the mean votes, whose noise has this deviation. `is_last` keeps the centres as they
    /// are, since no vote on the scale about a new one would follow.
    pub(crate) fn take(&mut self, votes: impl Iterator<Item = f64>, noise: f64, is_last: bool) {
        for (guess, vote) in self.0.iter_mut().zip(votes) {
            if !(is_last && guess.centring) {
                guess.take(vote, noise);
            }
        }
    }

    /// A column keeps the scale that it has unless the votes clearly say otherwise.
    pub(crate) fn summary(&self, charter: &Charter) -> Summary {
        let column = |guess: &Guess| {
            let is_known = guess.doubt < 1.0 || guess.level.abs() > 2.5 * guess.doubt;
            let level = if is_known { guess.level } else { 0.0 };
            (guess.centre, libm::exp2(2.0 * level))
        };
        let (mut means, variances): (Vec<_>, Vec<_>) = self.0.iter().map(column).unzip();
        let label = charter.columns.features;
        if charter.plan.model == Family::Poisson && means[label] <= 0.0 {
            means[label] = variances[label].sqrt();
        }
        let classes = charter.classes.len();
        Summary {
            means,
            variances,
            classes: vec![1.0 / classes as f64; classes],
            rows: 0.0,
        }
    }
}

/// An owner's answer to a question, each from −1 to 1.
pub(crate) fn votes(charter: &Charter, rows: &Rows, question: &[f64]) -> Vec<f64> {
    let question: &[[f64; 3]] = question.as_chunks().0;
    let centres: Vec<_> = question.iter().map(|[centre, ..]| *centre).collect();
    let vote = |([mean, square], &[_, level, reach]): ([f64; 2], &[f64; 3])| {
        let vote = match reach {
            0.0 => mean / (CENTRE_REACH * libm::exp2(level)),
            _ => (0.5 * libm::log2(square) - level) / reach,
        };
        // A column with nothing in it has no opinion.
        if square > 0.0 && !vote.is_nan() {
            vote.clamp(-1.0, 1.0)
        } else {
            0.0
        }
    };
    let own = own_moments(charter, rows, &centres);
    let mut votes: Vec<_> = own.into_iter().zip(question).map(vote).collect();
    votes[columns(charter)..].fill(0.0);
    votes
}
