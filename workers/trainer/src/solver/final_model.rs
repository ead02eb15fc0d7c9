//! Picks the model that a run returns, and measures exactly that one on the file's own numbers.

use twox_hash::XxHash3_64;
use zerocopy::IntoBytes;

use super::context::SolverContext;
use super::objective::{Model, Objective};
use super::traits::{Candidate, StopReason, Termination};
use crate::collectives::World;
use crate::{Coefficients, Error, NonConvergence};

/// The share of the tolerance that rounding to `f32` may cost. A model that loses more stays `f64`.
const ROUNDING_ALLOWANCE: f64 = 0.01;
/// A bias may always move the scores this far, in the problem's units, unless the gap is at stake.
const HARMLESS_SHIFT: f64 = 1e-6;

pub(super) struct FinalModel {
    pub model: Coefficients,
    pub objective: f64,
    pub gap: Option<f64>,
    pub shortfall: Option<NonConvergence>,
}

impl FinalModel {
    pub(super) fn in_range(self) -> Result<Self, Error> {
        match self.objective.is_finite() {
            true => Ok(self),
            false => Err(out_of_range()),
        }
    }
}

pub(super) fn out_of_range() -> Error {
    Error::Invalid(
        "the scores or weights do not fit in f32; scale the features and labels nearer to 1, \
         and check the initial model if there is one"
            .into(),
    )
}

struct ScoredModel {
    model: Model,
    value: f64,
    separates: bool,
}

/// Takes the first of the best `candidates`, of which there is at least one.
pub(super) fn finish(
    job: &SolverContext<'_>,
    candidates: Vec<Candidate>,
    termination: Termination,
) -> Result<FinalModel, Error> {
    let objective = Objective::new(job)?;
    let mut best: Option<ScoredModel> = None;
    for candidate in objective.with_initial(candidates) {
        let least = best.as_ref().map(|best| best.value);
        if least.is_none_or(|least| candidate.may_beat(least)) {
            let scored = objective.round(candidate, termination.bound)?;
            if least.is_none_or(|least| scored.value < least) {
                best = Some(scored);
            }
        }
    }
    let best = best.expect("a solver leaves a model");
    if job.replicated {
        check_copies(objective.job.world, &best.model.weights)?;
    }

    let problem = objective.problem;
    let shortfall = match (termination.stop, termination.obstacle) {
        (stop, _) if best.separates || stop == StopReason::Separable => {
            Some(NonConvergence::Separable)
        }
        (StopReason::EpochLimit, _) => Some(NonConvergence::Epochs),
        (_, Some(obstacle)) => Some(obstacle),
        _ if (termination.bound).is_some_and(|bound| problem.is_closed(best.value, bound)) => None,
        _ => Some(NonConvergence::Stalled { column: None }),
    };
    Ok(FinalModel {
        gap: (termination.bound).map(|bound| problem.relative_gap(best.value, bound)),
        objective: best.value,
        model: Coefficients {
            weights: objective.spread(best.model.weights.into_iter()),
            bias: best.model.bias,
        },
        shortfall,
    })
}

impl Objective<'_> {
    /// Puts the initial model first, if it may be the result: with a fixed step only the last model
    /// is, and with no epochs only this one.
    pub(super) fn with_initial(&self, mut candidates: Vec<Candidate>) -> Vec<Candidate> {
        let (job, is_all) = (self.job, self.job.plan.max_epochs == 0);
        if let Some(initial) = (job.input.initial).filter(|_| is_all || job.settings.step.is_none())
        {
            candidates.retain(|_| !is_all);
            candidates.insert(0, Candidate::unscored(self.compact(initial)));
        }
        candidates
    }

    fn score(&self, model: Model) -> Result<ScoredModel, Error> {
        let (point, mut scores) = (self.import(&model)?, self.new_scores()?);
        let value = self.value(&point, &mut scores)?;
        // A loss may be flat enough to hide an infinite score.
        let is_finite = point.iter().all(|number| number.is_finite());
        let is_finite = self.max_over_ranks([f64::from(!is_finite)].into_iter())? == 0.0;
        Ok(ScoredModel {
            model,
            value: if is_finite { value } else { f64::INFINITY },
            separates: self.separates(&scores)?,
        })
    }

    /// The model in `f32`, unless that would cost it something.
    fn round(&self, candidate: Candidate, bound: Option<f64>) -> Result<ScoredModel, Error> {
        let (problem, mut model, estimate) = (self.problem, candidate.model, candidate.estimate);
        let round = |number: &f64| f64::from(*number as f32);
        let most_shift = HARMLESS_SHIFT * problem.units.score.factor;
        let is_harmless = model.weights.iter().all(|weight| round(weight) == *weight)
            && (model.bias.iter()).all(|bias| (round(bias) - bias).abs() <= most_shift);
        let bias = model.bias.iter().map(round).collect();
        if bound.is_none() && self.max_over_ranks([f64::from(!is_harmless)].into_iter())? == 0.0 {
            model.bias = bias;
            return self.score(model);
        }
        let weights = model.weights.iter().map(round).collect();
        let rounded = self.score(Model { weights, bias })?;
        let is_closed = |value| bound.is_some_and(|bound| problem.is_closed(value, bound));
        let costs_nothing = |exact: f64| {
            rounded.value <= exact + ROUNDING_ALLOWANCE * problem.tolerance(exact)
                && is_closed(rounded.value) >= is_closed(exact)
        };
        if is_closed(rounded.value) && estimate.is_finite() && costs_nothing(estimate) {
            return Ok(rounded);
        }
        let exact = self.score(model)?;
        Ok(if costs_nothing(exact.value) {
            rounded
        } else {
            exact
        })
    }
}

/// Replicas take the same steps with the same instructions, so this fails only on a faulty host.
fn check_copies(world: &World, weights: &[f64]) -> Result<(), Error> {
    let digests = world.allgather(&[XxHash3_64::oneshot(weights.as_bytes())])?;
    match digests.iter().position(|&digest| digest != digests[0]) {
        None => Ok(()),
        Some(rank) => Err(Error::Communicator(
            format!(
                "rank {rank} ended with other weights than rank 0; \
                 check that both run the same release, and the memory of their hosts"
            )
            .into(),
        )),
    }
}
