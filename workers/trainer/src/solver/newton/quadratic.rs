//! The objective's quadratic model around a point.

use super::rounding::worth;
use crate::Error;
use crate::kernel::Power;
use crate::solver::objective::Objective;

/// The share of a column's curvature that is added to it, so that no direction is wholly flat.
const FLATTEST: f64 = 1e-27;
/// L1 bounds the weights too. Within a gap of this size, it holds them as an L2 of its square times
/// this would.
const OF_L1: f64 = 1e-5;

pub(super) struct Quadratic {
    /// The gradient of each row's loss by its scores, and what [`Loss::curve`] needs. Neither has
    /// the row's weight in it.
    pub residuals: Vec<f64>,
    pub curvatures: Vec<f64>,
    /// Of the loss and L2. This and the next four are as long as a point.
    pub gradient: Vec<f64>,
    /// What rounding may have added to it.
    pub errors: Vec<f64>,
    /// The sums of each column's values, and of their squares, times the rows' curvature. The
    /// second is the diagonal of the loss's Hessian.
    pub first_moments: Vec<f64>,
    pub second_moments: Vec<f64>,
    /// What each place adds to that Hessian: L2, and a trace of L1 and of its own curvature.
    pub ridge: Vec<f64>,
    /// The least curvature of a direction that moves an output's bias.
    pub bias_floors: Vec<f64>,
}

impl Objective<'_> {
    /// `work` is as long as the scores.
    pub(super) fn expand(
        &self,
        point: &[f64],
        scores: &[f64],
        work: &mut [f64],
    ) -> Result<Quadratic, Error> {
        let (outputs, weights, l2) = (self.job.outputs, self.weights(), self.problem.penalty.l2);
        let l1 = self.problem.penalty.l1;
        let mut model = Quadratic {
            residuals: self.new_scores()?,
            curvatures: self.new_scores()?,
            gradient: self.new_point()?,
            errors: Vec::new(),
            first_moments: self.new_point()?,
            second_moments: self.new_point()?,
            ridge: self.new_point()?,
            bias_floors: Vec::new(),
        };
        for (row, (target, weight)) in self.rows().enumerate() {
            let span = row * outputs..(row + 1) * outputs;
            let residuals = &mut model.residuals[span.clone()];
            let curvatures = &mut model.curvatures[span.clone()];
            self.loss
                .derivatives(&scores[span.clone()], target, residuals, curvatures);
            (work[span].iter_mut().zip(residuals)).for_each(|(term, r)| *term = weight * *r);
        }
        self.backward(Power::Plain, work, &mut model.gradient)?;

        let rows = work
            .chunks_mut(outputs)
            .zip(model.curvatures.chunks(outputs));
        for ((_, weight), (terms, curvatures)) in self.rows().zip(rows) {
            for (output, term) in terms.iter_mut().enumerate() {
                *term = weight * self.loss.hessian(curvatures, output, output);
            }
        }
        self.backward(Power::Plain, work, &mut model.first_moments)?;
        self.backward(Power::Squared, work, &mut model.second_moments)?;

        let rows = work
            .chunks_mut(outputs)
            .zip(model.residuals.chunks(outputs));
        for ((_, weight), (terms, residuals)) in self.rows().zip(rows) {
            (terms.iter_mut().zip(residuals)).for_each(|(term, r)| *term = weight * r);
        }
        model.errors = self.rounding((&model.curvatures, &model.second_moments), work)?;

        let (moments, masses) = model.second_moments.split_at(weights);
        for (place, weight) in point[..weights].iter().enumerate() {
            model.ridge[place] =
                l2 + OF_L1 * l1 * l1 + FLATTEST * self.raw_moment(&model.second_moments, place);
            model.gradient[place] += l2 * weight;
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
        &self,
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
            self.loss.curve(curvatures, changes);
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

    /// `gradient` and its `errors` are as long as a point.
    pub(super) fn worth_of_bias(&self, gradient: &[f64], errors: &[f64]) -> f64 {
        let places = gradient.len() - self.bias_floors.len()..gradient.len();
        places
            .map(|place| worth(gradient[place], errors[place], self.floor(place)))
            .sum()
    }
}
