//! The objective in double precision, by which the weights of every system are judged.
//!
//! It shares no code with the trainer. Weights are one row an output, with its bias last.

use wiresum_data::Matrix;
use wiresum_trainer::{Family, Input, Settings, Targets};

/// A whole data set and what is to be minimised on it.
#[derive(Clone, Copy)]
pub(crate) struct Problem<'a> {
    pub(crate) matrix: &'a Matrix,
    pub(crate) targets: &'a Targets,
    pub(crate) family: Family,
    pub(crate) l2: f64,
}

impl<'a> Problem<'a> {
    pub(crate) fn new(whole: &Input<'a>, settings: &Settings) -> Problem<'a> {
        Problem {
            matrix: &whole.shard.matrix,
            targets: whole.targets,
            family: settings.family,
            l2: settings.l2,
        }
    }

    pub(crate) fn outputs(&self) -> usize {
        self.family.outputs(self.targets.classes())
    }

    pub(crate) fn unknowns(&self) -> usize {
        self.outputs() * (self.matrix.columns() + 1)
    }

    pub(crate) fn objective(&self, weights: &[f64]) -> f64 {
        self.evaluate(weights, None)
    }

    /// The objective. Its gradient is added to `gradient`.
    pub(crate) fn evaluate(&self, weights: &[f64], mut gradient: Option<&mut [f64]>) -> f64 {
        let (rows, features) = (self.matrix.rows(), self.matrix.columns());
        let (mut entries, mut scores) = (Vec::new(), vec![0.0; self.outputs()]);
        let mut total = 0.0;
        for row in 0..rows {
            entries.clear();
            self.matrix
                .for_each_nonzero(row, |column, value| entries.push((column, value.into())));
            entries.push((features, 1.0));
            for (score, weights) in scores.iter_mut().zip(weights.chunks(features + 1)) {
                *score = dot(&entries, weights);
            }
            total += loss(self.family, target(self.targets, row), &mut scores) / rows as f64;
            let outputs = gradient
                .iter_mut()
                .flat_map(|all| all.chunks_mut(features + 1));
            for (gradient, slope) in outputs.zip(&scores) {
                let slope = slope / rows as f64;
                for &(column, value) in &entries {
                    gradient[column] += slope * value;
                }
            }
        }
        let is_bias = |at: usize| at % (features + 1) == features;
        for (at, weight) in weights.iter().enumerate().filter(|(at, _)| !is_bias(*at)) {
            total += self.l2 / 2.0 * weight * weight;
            if let Some(gradient) = &mut gradient {
                gradient[at] += self.l2 * weight;
            }
        }
        total
    }
}

/// A row's value, or the number of its class.
pub(crate) fn target(targets: &Targets, row: usize) -> f64 {
    match targets {
        Targets::Classes { of_row, .. } => of_row[row].into(),
        Targets::Values(values) => values[row],
        _ => f64::NAN,
    }
}

/// With four sums side by side, so that no addition waits for the one before.
fn dot(entries: &[(usize, f64)], weights: &[f64]) -> f64 {
    let product = |&(column, value): &(usize, f64)| weights[column] * value;
    let (runs, rest) = entries.as_chunks::<4>();
    let mut sums = [0.0; 4];
    for run in runs {
        for (sum, entry) in sums.iter_mut().zip(run) {
            *sum += product(entry);
        }
    }
    sums.into_iter().chain(rest.iter().map(product)).sum()
}

/// The loss of a row. Each score is replaced by the loss's slope in it.
fn loss(family: Family, y: f64, scores: &mut [f64]) -> f64 {
    let (z, sign) = (scores[0], 2.0 * y - 1.0);
    let (loss, slope) = match family {
        Family::Logistic => (
            (-sign * z).max(0.0) + (-z.abs()).exp().ln_1p(),
            -sign / (1.0 + (sign * z).exp()),
        ),
        Family::Svm => {
            let shortfall = (1.0 - sign * z).max(0.0);
            (shortfall * shortfall, -2.0 * sign * shortfall)
        }
        Family::Linear => ((z - y).powi(2) / 2.0, z - y),
        Family::Poisson => (z.exp() - y * z, z.exp() - y),
        Family::Softmax => {
            let (own, top) = (scores[y as usize], scores.iter().copied().fold(z, f64::max));
            let sum: f64 = scores.iter().map(|score| (score - top).exp()).sum();
            for score in scores.iter_mut() {
                *score = (*score - top).exp() / sum;
            }
            scores[y as usize] -= 1.0;
            return top + sum.ln() - own;
        }
        _ => (f64::NAN, f64::NAN),
    };
    scores[0] = slope;
    loss
}
