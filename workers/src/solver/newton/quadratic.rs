//! The objective's quadratic model around a point.

use crate::kernel::Power;
use crate::loss::Loss;
use crate::solver::objective::Objective;
use crate::{Error, Exchange};

/// The curvature that every direction is taken to have beside L2, as a share of that of the
/// columns that it moves. Rounding hides a flatter one: columns that agree to nine digits are one.
pub(super) const FLATTEST: f64 = 1e-18;
/// The same as a share of a column's origin, squared. Its values have about 14 digits.
pub(super) const FLATTEST_OF_ORIGIN: f64 = 1e-26;

pub(super) struct Quadratic {
    /// The gradient of each row's loss by its scores, and what [`Loss::curve`] needs. Neither has
    /// the row's weight in it.
    pub residuals: Vec<f64>,
    pub curvatures: Vec<f64>,
    /// Of the loss and L2. This and the next three are as long as a point.
    pub gradient: Vec<f64>,
    /// The sums of each column's values, and of their squares, times the rows' curvature. The
    /// second is the diagonal of the loss's Hessian.
    pub first_moments: Vec<f64>,
    pub second_moments: Vec<f64>,
    /// What each place adds to that Hessian: L2, and the curvature of the flattest direction.
    pub ridge: Vec<f64>,
    /// The least curvature of a direction that moves an output's bias.
    pub bias_floors: Vec<f64>,
}

impl<L: Loss, E: Exchange> Objective<'_, L, E> {
    /// `work` is as long as the scores.
    pub(super) fn expand(
        &mut self,
        point: &[f64],
        scores: &[f64],
        work: &mut [f64],
    ) -> Result<Quadratic, Error> {
        let (outputs, weights, l2) = (self.job.outputs, self.weights(), self.problem.penalty.l2);
        let mut model = Quadratic {
            residuals: self.new_scores()?,
            curvatures: self.new_scores()?,
            gradient: self.new_point()?,
            first_moments: self.new_point()?,
            second_moments: self.new_point()?,
            ridge: self.new_point()?,
            bias_floors: Vec::new(),
        };
        for (row, (target, weight)) in self.rows().enumerate() {
            let span = row * outputs..(row + 1) * outputs;
            let residuals = &mut model.residuals[span.clone()];
            let curvatures = &mut model.curvatures[span.clone()];
            L::derivatives(&scores[span.clone()], target, residuals, curvatures);
            (work[span].iter_mut().zip(residuals)).for_each(|(term, r)| *term = weight * *r);
        }
        self.backward(Power::Plain, work, &mut model.gradient)?;

        let rows = work
            .chunks_mut(outputs)
            .zip(model.curvatures.chunks(outputs));
        for ((_, weight), (terms, curvatures)) in self.rows().zip(rows) {
            for (output, term) in terms.iter_mut().enumerate() {
                *term = weight * L::hessian(curvatures, output, output);
            }
        }
        self.backward(Power::Plain, work, &mut model.first_moments)?;
        self.backward(Power::Squared, work, &mut model.second_moments)?;

        let (moments, masses) = model.second_moments.split_at(weights);
        for place in 0..weights {
            let origin = self.design.origin(place / outputs);
            let of_origin = FLATTEST_OF_ORIGIN * origin * origin * masses[place % outputs];
            model.ridge[place] = l2 + FLATTEST * moments[place] + of_origin;
            model.gradient[place] += l2 * point[place];
        }
        // The bias can trade places with a column, and is then as flat as that one can be.
        let ratios = moments
            .iter()
            .zip(&model.ridge)
            .map(|(own, ridge)| own / ridge);
        let steepest = self.max_over_ranks(ratios)?.max(1.0);
        model.bias_floors = masses.iter().map(|mass| mass / steepest).collect();
        Ok(model)
    }

    /// One forward pass, one AllReduce and one backward pass.
    pub(super) fn hessian_times(
        &mut self,
        model: &Quadratic,
        point: &[f64],
        work: &mut [f64],
        product: &mut [f64],
    ) -> Result<(), Error> {
        let outputs = self.job.outputs;
        self.forward(Power::Plain, point, work)?;
        let rows = work
            .chunks_mut(outputs)
            .zip(model.curvatures.chunks(outputs));
        for ((_, weight), (changes, curvatures)) in self.rows().zip(rows) {
            L::curve(curvatures, changes);
            changes.iter_mut().for_each(|change| *change *= weight);
        }
        self.backward(Power::Plain, work, product)?;
        for ((product, ridge), value) in product.iter_mut().zip(&model.ridge).zip(point) {
            *product += ridge * value;
        }
        Ok(())
    }
}

impl Quadratic {
    /// The least curvature of a direction that moves this place of a point.
    pub(super) fn floor(&self, place: usize) -> f64 {
        let weights = self.ridge.len() - self.bias_floors.len();
        (place.checked_sub(weights)).map_or(self.ridge[place], |output| self.bias_floors[output])
    }

    pub(super) fn worth_of_bias(&self, gradient: &[f64]) -> f64 {
        let pairs = gradient.iter().zip(&self.bias_floors);
        pairs.map(|(&slope, &floor)| worth(slope, floor)).sum()
    }
}

/// What can be gained from a slope along a direction of at least this curvature.
pub(super) fn worth(slope: f64, curvature: f64) -> f64 {
    0.5 * slope / curvature.max(f64::MIN_POSITIVE) * slope
}

pub(super) fn add_multiple(sums: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sums.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}
