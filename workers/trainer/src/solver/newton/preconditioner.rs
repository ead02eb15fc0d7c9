//! What stands in for the Hessian's inverse in conjugate gradients. It decides how many iterations
//! they take, and never what they prove.

use super::hessian::{Blocks, Factors};
use super::quadratic::Quadratic;
use crate::Error;
use crate::solver::objective::Objective;

/// A centred moment below this share of the plain one is lost in rounding.
const LEAST_VARIANCE: f64 = 1e-14;

pub(super) enum Preconditioner {
    /// The diagonal of the Hessian of the centred columns.
    Diagonal,
    /// The Hessian itself, which nearly collinear columns need.
    Factored(Factors),
}

impl Preconditioner {
    /// `work` is as long as the scores.
    pub(super) fn new(
        objective: &Objective<'_>,
        model: &Quadratic,
        blocks: Option<Blocks>,
        free: &[bool],
        work: &mut [f64],
    ) -> Result<Self, Error> {
        let factors = blocks.map(|blocks| objective.factor(model, blocks, free, work));
        Ok((factors.transpose()?.flatten()).map_or(Self::Diagonal, Self::Factored))
    }

    /// Places that are not `free` have no gradient, and get no step.
    pub(super) fn apply(
        &self,
        objective: &Objective<'_>,
        model: &Quadratic,
        free: &[bool],
        gradient: &[f64],
        step: &mut [f64],
    ) -> Result<(), Error> {
        match self {
            Self::Diagonal => divide(objective, model, free, gradient, step)?,
            Self::Factored(factors) => factors.solve(objective, gradient, step)?,
        }
        if objective.is_shift_invariant() {
            centre(step, objective.job.outputs);
        }
        Ok(())
    }
}

impl Objective<'_> {
    /// Whether only L2 sees a number that is added to a column's weights for all classes. Their sum
    /// is then best at 0, and steps that keep it there avoid as many flat directions as columns.
    pub(super) fn is_shift_invariant(&self) -> bool {
        self.job.outputs > 1 && self.problem.penalty.l1 == 0.0
    }
}

/// Makes the numbers of each column add up to 0.
pub(super) fn centre(point: &mut [f64], outputs: usize) {
    for numbers in point.chunks_exact_mut(outputs) {
        let mean = numbers.iter().sum::<f64>() / outputs as f64;
        numbers.iter_mut().for_each(|number| *number -= mean);
    }
}

fn divide(
    objective: &Objective<'_>,
    model: &Quadratic,
    free: &[bool],
    gradient: &[f64],
    step: &mut [f64],
) -> Result<(), Error> {
    let inverse = |value: f64| if value > 0.0 { 1.0 / value } else { 0.0 };
    let weights = objective.weights();
    let masses = &model.second_moments[weights..];
    let per_mass: Vec<_> = masses.iter().copied().map(inverse).collect();
    let (step, bias) = step.split_at_mut(weights);
    bias.fill(0.0);
    for (place, output) in (0..weights).zip((0..bias.len()).cycle()) {
        let (first, second) = (model.first_moments[place], model.second_moments[place]);
        let mean = first * per_mass[output];
        let variance = (second - mean * first).max(LEAST_VARIANCE * second);
        let centred = gradient[place] - mean * gradient[weights + output];
        step[place] = f64::from(free[place]) * centred * inverse(variance + model.ridge[place]);
        bias[output] -= mean * step[place];
    }
    objective.job.sum_over_columns(bias)?;
    for ((bias, slope), per_mass) in bias.iter_mut().zip(&gradient[weights..]).zip(per_mass) {
        *bias += slope * per_mass;
    }
    Ok(())
}
