//! Minimises the quadratic model, until what it could still gain is provably small.

use super::duality::with_bias;
use super::preconditioner::Preconditioner;
use super::quadratic::Quadratic;
use super::rounding::worth;
use crate::Error;
use crate::linalg::add_multiple;
use crate::solver::objective::Objective;

/// While the step gains more than this many tolerances, the model is not yet worth solving exactly,
const FAR: f64 = 30.0;
/// and its gradient need only shrink by the root of this.
const ROUGH: f64 = 1e-2;
/// Rounding allows no more than this.
const FINEST: f64 = 1e-28;
/// A step this many times the preconditioner's follows a direction that it took for steeper.
const LONG: f64 = 100.0;
/// The share of the tolerance that may be left. The rest is for the model's own error.
const LEFT: f64 = 0.8;

/// When to stop.
#[derive(Clone, Copy)]
pub(super) struct StoppingCriteria {
    /// The gap at which training has converged.
    pub tolerance: f64,
    /// Whether the last proof failed, so that the gradient must shrink however small it seems.
    pub is_doubted: bool,
    /// The objective, which no step can lower by more than itself.
    pub objective: f64,
    /// With L1, the sum of the weights' magnitudes.
    pub l1_norm: Option<f64>,
    pub most_iterations: usize,
}

pub(super) struct Direction {
    pub point: Vec<f64>,
    /// What the model gains by it: half the square of Newton's decrement.
    pub gain: f64,
    /// Whether what the model could still gain is within the tolerance.
    pub is_solved: bool,
    pub iterations: usize,
}

/// The blend of all iterates so far whose gradient is worth the least: minimal residual smoothing.
/// The iterates' own gradients rise and fall, and take about twice as long to get as small.
struct SmoothedIterate {
    point: Vec<f64>,
    gradient: Vec<f64>,
}

impl Objective<'_> {
    /// The most that the model can gain from where its gradient is this. Unlike the progress of
    /// the iterations, it sees the directions that they have not reached yet.
    fn most_gain(
        &self,
        model: &Quadratic,
        gradient: &[f64],
        criteria: StoppingCriteria,
    ) -> Result<f64, Error> {
        let mut sums = [0.0; 2];
        for (place, &slope) in gradient[..self.weights()].iter().enumerate() {
            // The proof's own sums will need the other half.
            let error = 0.5 * model.errors[place];
            sums[0] += worth(slope, error, model.ridge[place]);
            sums[1] += slope * slope;
        }
        self.job.sum_over_columns(&mut sums)?;
        let by_l1 = (criteria.l1_norm).map_or(f64::INFINITY, |norm| 2.0 * norm * sums[1].sqrt());
        let (of_weights, of_bias) = (
            sums[0].min(by_l1),
            model.worth_of_bias(gradient, &model.errors),
        );
        Ok(with_bias(of_weights, of_bias))
    }

    fn smooth(
        &self,
        model: &Quadratic,
        smoothed: &mut SmoothedIterate,
        (point, gradient): (&[f64], &[f64]),
    ) -> Result<(), Error> {
        let [along, length] = self.sum_over_point(|place| {
            let (old, new) = (smoothed.gradient[place], gradient[place]);
            let priced = (old - new) / model.floor(place).max(f64::MIN_POSITIVE);
            [priced * old, priced * (old - new)]
        })?;
        let share = Some(along / length).filter(|share| !share.is_nan());
        let share = share.map_or(1.0, |share| share.clamp(0.0, 1.0));
        for (old, new) in [
            (&mut smoothed.point, point),
            (&mut smoothed.gradient, gradient),
        ] {
            (old.iter_mut().zip(new))
                .for_each(|(old, new)| *old = (1.0 - share) * *old + share * new);
        }
        Ok(())
    }

    /// Starts from a slope of `gradient`. Only the places that are `free` move.
    pub(super) fn minimise(
        &self,
        model: &Quadratic,
        preconditioner: &Preconditioner,
        (mut gradient, free): (Vec<f64>, &[bool]),
        criteria: StoppingCriteria,
        work: &mut [f64],
    ) -> Result<Direction, Error> {
        let mut found = Direction {
            point: self.new_point()?,
            gain: 0.0,
            is_solved: false,
            iterations: 0,
        };
        let (mut search, mut product) = (self.new_point()?, self.new_point()?);
        let hold = |gradient: &mut [f64]| {
            let fixed = gradient.iter_mut().zip(free).filter(|(_, free)| !**free);
            fixed.for_each(|(slope, _)| *slope = 0.0);
        };
        // With one output the bias is solved for at once, and centred steps keep it so.
        if let &[mass] = &model.second_moments[self.weights()..]
            && mass > 0.0
        {
            let step = -gradient[self.weights()] / mass;
            add_multiple(&mut gradient, step, &model.first_moments);
            (found.point[self.weights()], found.gain) = (step, 0.5 * mass * step * step);
        }
        hold(&mut gradient);
        let mut smoothed = SmoothedIterate {
            point: found.point.clone(),
            gradient: gradient.clone(),
        };

        let mut enough = LEFT * criteria.tolerance;
        if criteria.is_doubted {
            enough = enough.min(ROUGH * self.most_gain(model, &gradient, criteria)?);
        }
        let (mut first_norm, mut last_norm) = (None, f64::INFINITY);
        while found.iterations < criteria.most_iterations {
            preconditioner.apply(self, model, free, &gradient, &mut product)?;
            let norm = self.dot(&gradient, &product)?;
            let first_norm = *first_norm.get_or_insert(norm);
            found.is_solved = norm <= FINEST * first_norm;
            let is_far = found.gain > FAR * criteria.tolerance;
            if found.is_solved || !norm.is_finite() || (is_far && norm <= ROUGH * first_norm) {
                break;
            }
            for (search, scaled) in search.iter_mut().zip(&product) {
                *search = norm / last_norm * *search - scaled;
            }
            last_norm = norm;

            self.hessian_times(model, &search, work, &mut product)?;
            found.iterations += 1;
            let mut step = norm / self.dot(&search, &product)?;
            if !(step.is_finite() && step > 0.0) {
                break;
            }
            // Between columns that are equal, a slope of mere rounding asks for an enormous step.
            let error = |at: usize| [0.5 * model.errors[at] * search[at].abs()];
            let is_noise = step > LONG && norm <= self.sum_over_point(error)?[0];
            if is_noise {
                step = 1.0;
            }
            add_multiple(&mut found.point, step, &search);
            add_multiple(&mut gradient, step, &product);
            hold(&mut gradient);
            found.gain += 0.5 * step * norm;

            self.smooth(model, &mut smoothed, (&found.point, &gradient))?;
            if self.most_gain(model, &smoothed.gradient, criteria)? <= enough {
                (found.point, found.is_solved) = (smoothed.point, true);
                break;
            }
            if is_noise || found.gain > 2.0 * criteria.objective {
                break;
            }
        }
        Ok(found)
    }
}
