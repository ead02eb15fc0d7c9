//! Newton's method and L-BFGS on the summed derivatives of all clients.
//!
//! Clients take no steps. They are given a trial point, and the sum says exactly how good it is, so
//! a run does not depend on how the rows are spread.

mod basis;
mod derivatives;
mod lbfgs;
mod line_search;
mod newton;
mod outliers;

use serde::{Deserialize, Serialize};
use wiresum_trainer::Family;
use zerocopy::IntoBytes;

use self::basis::Basis;
use self::derivatives::Evaluation;
pub(crate) use self::derivatives::{derivatives, derivatives_len, query_len};
use self::line_search::{LineSearch, Outcome};
use super::{Objective, Scaling, StopReason};
use crate::Error;
use crate::bytes::{all_finite, decode};
use crate::config::{ClientId, Configuration};
use crate::learning::linalg::{axpy, dot};

/// It has stalled after so many steps in a row that gain nothing. A huge outlier can hold
/// Newton's method up for most of them.
const MAX_IDLE_STEPS: u32 = 200;
/// It has also stalled after so many that see no gap, but cannot prove that there is none.
const POLISHING_STEPS: u32 = 20;
/// The final model is rounded to `f32` if that adds less than this share to the objective.
const ROUNDING_COST: f64 = 1e-8;

/// The vectors are left out of its JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Optimiser {
    /// The clients whose objective it minimises.
    pub cohort: Vec<ClientId>,
    #[serde(rename = "verdict")]
    pub stop_reason: Option<StopReason>,
    /// The trial is the result.
    concluded: bool,
    /// `None` until the best point has been measured.
    line: Option<LineSearch>,
    /// The objective at the best point, from the floor.
    excess: f64,
    idle: u32,
    polished: u32,
    #[serde(skip)]
    pub trial: Vec<f64>,
    #[serde(skip)]
    best: Vec<f64>,
    #[serde(skip)]
    gradient: Vec<f64>,
    #[serde(skip)]
    direction: Vec<f64>,
    #[serde(skip)]
    basis: Basis,
    /// Newton's pivots, or the pairs of L-BFGS.
    #[serde(skip)]
    memory: Vec<f64>,
}

fn constant(config: &Configuration, scaling: &Scaling) -> Vec<f64> {
    let mut point = scaling.biases.clone();
    point.resize(config.parameters(), 0.0);
    point
}

impl Optimiser {
    pub(crate) fn new(config: &Configuration, scaling: &Scaling) -> Optimiser {
        let mut optimiser = Optimiser {
            best: constant(config, scaling),
            gradient: vec![0.0; config.parameters()],
            direction: vec![0.0; config.parameters()],
            ..Optimiser::default()
        };
        optimiser.restart(config, scaling);
        optimiser
    }

    /// Forgets all but the best point, as when other clients have come to count.
    pub(crate) fn restart(&mut self, config: &Configuration, scaling: &Scaling) {
        (self.stop_reason, self.concluded, self.line) = (None, false, None);
        (self.idle, self.polished) = (0, 0);
        (self.trial, self.memory) = (self.best.clone(), Vec::new());
        self.basis = Basis::new(scaling, config.is_newton());
    }

    /// What clients need for their derivatives.
    pub(crate) fn query(&self, config: &Configuration) -> Vec<u8> {
        let basis = (config.is_newton()).then(|| self.basis.numbers.as_bytes());
        [self.trial.as_bytes(), basis.unwrap_or_default()].concat()
    }

    /// The model so far.
    pub(crate) fn result(&self) -> &[f64] {
        match self.concluded {
            true => &self.trial,
            false => &self.best,
        }
    }

    /// Takes the sum of the cohort's derivatives. Returns the trial's objective, and whether it is
    /// kept.
    pub(crate) fn step(
        &mut self,
        config: &Configuration,
        scaling: &Scaling,
        sum: &[i32],
    ) -> Result<(Objective, bool), Error> {
        let evaluation = Evaluation::new(config, scaling, &self.basis, &self.trial, sum);
        let (objective, unproven) = (evaluation.objective, evaluation.unproven);
        let outcome = match &mut self.line {
            Some(line) => line.update(objective.excess, dot(&evaluation.gradient, &self.direction)),
            None if objective.is_worse_than_start() => {
                let start = constant(config, scaling);
                if self.best != start {
                    self.best = start;
                    self.restart(config, scaling);
                    return Ok((objective, false));
                }
                if objective.value().is_none() {
                    let why = "the loss of a constant model overflows; rescale the label";
                    return Err(Error::unrecoverable(why));
                }
                Outcome::Accepted
            }
            None => Outcome::Accepted,
        };
        match outcome {
            Outcome::Accepted => self.accept(config, scaling, evaluation),
            Outcome::Rejected => {}
            Outcome::Exhausted => self.stop_reason = Some(StopReason::Stalled),
        }
        if let Some(line) = self.line.filter(|_| self.stop_reason.is_none()) {
            self.trial.copy_from_slice(&self.best);
            (self.basis).advance(&mut self.trial, line.length, &self.direction);
            if !all_finite(&self.trial) {
                self.stop_reason = Some(StopReason::Stalled);
            }
        }
        if let (Some(StopReason::Stalled), Some(feature)) = (self.stop_reason, unproven) {
            self.stop_reason = Some(StopReason::Outliers(feature));
        }
        if self.stop_reason.is_some() {
            self.conclude(scaling);
        }
        Ok((objective, matches!(outcome, Outcome::Accepted)))
    }

    /// Makes the trial the best point, and chooses a direction from it.
    fn accept(&mut self, config: &Configuration, scaling: &Scaling, evaluation: Evaluation) {
        let (objective, length) = (evaluation.objective, self.line.map(|line| line.length));
        let allowed = objective.allowed_gap(config.tol());
        let is_proven = evaluation.unproven.is_none();
        let (slope, gap, is_trusted);
        if config.is_newton() {
            let step = newton::step(
                evaluation,
                config.plan.l2,
                &mut self.basis,
                &mut self.memory,
            );
            (self.direction, slope) = (step.direction, step.slope);
            (gap, is_trusted) = (-0.5 * slope, step.settled && length == Some(1.0));
        } else {
            (gap, is_trusted) = (evaluation.gap_bound(config, scaling), true);
            if let Some(length) = length {
                let mut change = evaluation.gradient.clone();
                axpy(&mut change, -1.0, &self.gradient);
                (self.direction.iter_mut()).for_each(|value| *value *= length);
                lbfgs::remember(&mut self.memory, &self.direction, &change);
            }
            self.gradient = evaluation.gradient;
            self.direction = lbfgs::direction(&self.memory, &self.gradient);
            slope = dot(&self.gradient, &self.direction);
        }
        let has_gained = length.is_none() || objective.excess < self.excess - objective.noise();
        self.idle = if has_gained { 0 } else { self.idle + 1 };
        self.excess = objective.excess;
        self.best.copy_from_slice(&self.trial);
        let slack = (objective.noise()).max(if gap <= allowed { allowed } else { 0.0 });
        self.line = (slope.is_finite()).then(|| LineSearch::new(objective.excess, slope, slack));
        // Nothing lies below the floor.
        let is_perfect = length.is_some() && objective.excess <= 0.01 * allowed;
        let is_near = is_trusted && gap <= allowed;
        self.polished += u32::from(is_near);
        self.stop_reason = if self.separates(config) {
            Some(StopReason::Separable)
        } else if is_perfect || is_near && is_proven {
            Some(StopReason::Converged)
        } else {
            let is_idle = self.idle >= MAX_IDLE_STEPS && config.tol() > 0.0;
            (is_idle || self.polished >= POLISHING_STEPS || self.line.is_none())
                .then_some(StopReason::Stalled)
        };
    }

    /// Whether every row is on its right side, with no penalty to stop the weights from growing.
    fn separates(&self, config: &Configuration) -> bool {
        let rows = config.weight(&self.cohort);
        matches!(config.plan.model, Family::Logistic | Family::Softmax)
            && config.plan.l2 == 0.0
            && self.excess * rows < 0.5
    }

    /// Makes the best point the trial and the result, in `f32` if that does no harm.
    pub(crate) fn conclude(&mut self, scaling: &Scaling) {
        let (outputs, standardisation, mut cost) =
            (scaling.biases.len(), &scaling.standardisation, 0.0);
        let mut round = |value: &mut f64, scale: f32| {
            let error = f64::from(*value as f32) - *value;
            *value = f64::from(*value as f32);
            cost += 0.5 * (error / f64::from(scale)).powi(2);
            error
        };
        self.trial.copy_from_slice(&self.best);
        let (biases, weights) = self.trial.split_at_mut(outputs);
        for (feature, weights) in weights.chunks_mut(outputs).enumerate() {
            for (weight, bias) in weights.iter_mut().zip(&mut *biases) {
                *bias -= round(weight, standardisation.scales[feature]) * scaling.centre(feature);
            }
        }
        for bias in biases {
            round(bias, standardisation.bias_scale);
        }
        if cost.is_nan() || cost > ROUNDING_COST * self.excess {
            self.trial.copy_from_slice(&self.best);
        }
        self.concluded = true;
    }

    /// Its vectors, for a checkpoint.
    pub(crate) fn vectors(&self) -> [&[u8]; 6] {
        let vectors = [
            &self.trial,
            &self.best,
            &self.gradient,
            &self.direction,
            &self.basis.numbers,
            &self.memory,
        ];
        vectors.map(|vector| vector.as_bytes())
    }

    /// Completes one that was read from JSON.
    pub(crate) fn with_vectors(
        mut self,
        config: &Configuration,
        mut bytes: &[u8],
    ) -> Option<Optimiser> {
        let (parameters, features) = (config.parameters(), config.columns.features);
        let mut next = |count: usize| decode(bytes.split_off(..8 * count)?, count);
        (self.trial, self.best) = (next(parameters)?, next(parameters)?);
        (self.gradient, self.direction) = (next(parameters)?, next(parameters)?);
        let (basis, piece) = match config.is_newton() {
            true => (Basis::count(features), parameters),
            false => (1 + 2 * features, 2 * parameters),
        };
        let numbers = next(basis)?;
        self.basis = Basis { features, numbers };
        self.memory = decode(bytes, bytes.len() / 8)?;
        let is_member = |id: &ClientId| id.index() < config.members.len();
        (self.memory.len().is_multiple_of(piece) && self.cohort.iter().all(is_member))
            .then_some(self)
    }
}

/// Whether the sum of all clients' derivatives shows a point to be near enough to the optimum.
pub(crate) fn is_optimal(
    config: &Configuration,
    scaling: &Scaling,
    point: &[f64],
    sum: &[i32],
) -> bool {
    let evaluation = Evaluation::new(config, scaling, &Basis::new(scaling, false), point, sum);
    let objective = evaluation.objective;
    objective.value().is_some()
        && evaluation.gap_bound(config, scaling) <= objective.allowed_gap(config.tol())
}
