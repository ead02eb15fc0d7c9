//! The proof that a point is near the optimum.
//!
//! Any residuals that the loss allows give a lower bound on the objective, by Fenchel duality. The
//! ones that a Newton step predicts give a tight one. Whatever the step has missed, in a flat
//! direction or behind an outlier, leaves a gradient, and is priced as if no curvature but L2's
//! stood in its way. So a poor step gives a poor bound, and never a false one.

use super::quadratic::Quadratic;
use super::rounding::worth;
use crate::Error;
use crate::kernel::Power;
use crate::solver::objective::Objective;

pub(super) struct Certificate {
    /// The point's objective is at most this far above the minimum.
    pub gap: f64,
    /// Whether the step would take most of some row's residual. If it does not, an optimum exists.
    pub is_unsettled: bool,
    /// The data set's number for the column that has most of the gap.
    pub worst_feature: usize,
    /// Whether any rounding was forgiven.
    pub forgives: bool,
}

/// The whole gap. No penalty holds the bias, so its gradient counts times its distance from the
/// optimum, which in turn the whole gap bounds.
pub(super) fn with_bias(gap: f64, worth_of_bias: f64) -> f64 {
    let root = worth_of_bias.sqrt() + (gap + worth_of_bias).sqrt();
    root * root
}

impl Objective<'_> {
    /// Judges the point at which a step has ended. `duals` holds the change of the scores that
    /// solves the step's model, and is used up.
    pub(super) fn certify(
        &self,
        model: &Quadratic,
        point: &[f64],
        scores: &[f64],
        duals: &mut [f64],
    ) -> Result<Certificate, Error> {
        let (outputs, weights, penalty) = (self.job.outputs, self.weights(), self.problem.penalty);
        let mut halved = [0.0];
        for (row, ((target, weight), duals)) in
            self.rows().zip(duals.chunks_mut(outputs)).enumerate()
        {
            let curvatures = &model.curvatures[row * outputs..][..outputs];
            self.loss.curve(curvatures, duals);
            let residuals = &model.residuals[row * outputs..];
            (duals.iter_mut().zip(residuals)).for_each(|(dual, residual)| *dual += residual);
            self.loss.confine(duals, curvatures, target);
            let is_halved = |(dual, residual): (&f64, &f64)| dual.abs() < 0.5 * residual.abs();
            halved[0] += weight * f64::from(duals.iter().zip(residuals).any(is_halved));
            duals.iter_mut().for_each(|dual| *dual *= weight);
        }
        self.job.sum_over_rows(&mut halved)?;
        let mut gradient = self.new_point()?;
        self.backward(Power::Plain, duals, &mut gradient)?;

        // L1 alone allows only residuals whose gradient it can cancel, so they may be shrunk to fit.
        let mut factors = vec![1.0];
        if penalty.l1 > 0.0 {
            let steepest = self.max_over_ranks(gradient[..weights].iter().map(|g| g.abs()))?;
            factors.extend((steepest > penalty.l1).then(|| (1.0 - 1e-15) * penalty.l1 / steepest));
        }
        let slacks = factors
            .iter()
            .map(|&factor| self.slack(scores, duals, factor));
        let mut slacks: Vec<_> = slacks.collect();
        self.job.sum_over_rows(&mut slacks)?;

        let errors = self.rounding((&model.curvatures, &model.second_moments), duals)?;
        let of_weight = |factor: f64, place: usize| {
            let (weight, slope) = (point[place], factor * gradient[place]);
            let pull = (-slope).max(-penalty.l1).min(penalty.l1);
            let rest = slope + penalty.l2 * weight + pull;
            worth(rest, errors[place], penalty.l2) + (penalty.l1 * weight.abs() - pull * weight)
        };
        let mut gap = f64::INFINITY;
        for (factor, slack) in factors.into_iter().zip(slacks) {
            let mut of_weights = [(0..weights).map(|place| of_weight(factor, place)).sum()];
            self.job.sum_over_columns(&mut of_weights)?;
            // Rounding may leave it just below 0, and a NaN must stay one.
            let of_rest = (slack + of_weights[0]).abs();
            gap = gap.min(with_bias(of_rest, model.worth_of_bias(&gradient, &errors)));
        }
        let (_, worst_feature) = self.largest_feature(|_, place| of_weight(1.0, place))?;
        Ok(Certificate {
            gap,
            worst_feature,
            forgives: errors[weights..].iter().any(|&error| error > 0.0),
            is_unsettled: halved[0] > 0.0,
        })
    }

    /// This rank's rows' share of the gap, for weighted `duals` times `factor`.
    fn slack(&self, scores: &[f64], duals: &[f64], factor: f64) -> f64 {
        let mut own = vec![0.0; self.job.outputs];
        let numbers = scores.chunks(own.len()).zip(duals.chunks(own.len()));
        let mut slack = 0.0;
        for (row, ((target, weight), (scores, duals))) in self.rows().zip(numbers).enumerate() {
            if weight == 0.0 {
                continue;
            }
            (own.iter_mut().zip(duals)).for_each(|(own, dual)| *own = factor * dual / weight);
            slack += weight * self.loss.slack(scores, target, &own);
            // In the true problem such a row's residual is all but zero, and so is its conjugate.
            if self.tempered.binary_search_by_key(&row, |it| it.0).is_ok() {
                slack -= weight * self.loss.conjugate(&own, target);
            }
        }
        slack
    }
}
