//! A client's part of a round: steps on its own rows.

use rand::seq::SliceRandom;
use wiresum_data::Matrix;
use wiresum_trainer::local_sgd::{FitMetrics, Learner, SgdStep};

use super::{Evaluator, Metrics, Objective, RoundConfig, Scaling};
use crate::bytes::all_finite;
use crate::config::{BATCH, ClientId, Configuration};
use crate::data::Rows;

use crate::random::seeded;
use crate::{Algorithm, Error};

/// How often steps that raise a client's own objective are taken again, each time a quarter as
/// long.
const RETRIES: usize = 8;
/// However steep its loss, a client takes at most this many times the usual number of steps.
const MOST_EXTRA: f64 = 16.0;

pub(crate) struct LocalTrainer<'a> {
    config: &'a Configuration,
    id: ClientId,
    scaling: &'a Scaling,
    evaluator: &'a Evaluator<'a>,
    learner: Learner<'a>,
    rows: usize,
    batch: usize,
    eigenvalue: Option<f64>,
}

impl<'a> LocalTrainer<'a> {
    /// `rows` are less the scaling's origins.
    pub(crate) fn new(
        config: &'a Configuration,
        id: ClientId,
        rows: &'a Rows,
        scaling: &'a Scaling,
        evaluator: &'a Evaluator<'a>,
    ) -> Result<Self, Error> {
        // A step moves every weight, so a batch should hold about as many values.
        let usual = match &rows.matrix {
            Matrix::Sparse(sparse) => {
                BATCH.max(sparse.columns() * sparse.rows() / sparse.nonzeros().max(1))
            }
            _ => BATCH,
        };
        let (family, outputs) = (config.plan.model, config.outputs());
        Ok(LocalTrainer {
            config,
            id,
            scaling,
            evaluator,
            learner: Learner::new(
                &rows.matrix,
                &rows.targets,
                family,
                outputs,
                &scaling.standardisation,
            )?,
            rows: rows.targets.len(),
            batch: config.plan.batch.unwrap_or(usual).min(rows.targets.len()),
            eigenvalue: None,
        })
    }

    fn metrics(&mut self, fit: &FitMetrics, share: f64) -> Result<Metrics, Error> {
        Ok(Metrics {
            smoothness: share * self.smoothness(fit)?,
            ..self
                .evaluator
                .metrics(fit.loss - self.evaluator.floor, share)
        })
    }

    /// The loss of `model`, and its smoothness there, both times `share`.
    pub(crate) fn score(&mut self, model: &[f32], share: f64) -> Result<Metrics, Error> {
        self.learner.load(model);
        let fit = self.learner.fit();
        self.metrics(&fit, share)
    }

    /// As [`train`](Self::train), where no coordinator sees the objective and could undo a
    /// round. A chosen step is cut until it lowers this client's own.
    pub(crate) fn train_safely(
        &mut self,
        model: &[f32],
        round: &RoundConfig,
    ) -> Result<(Vec<f32>, Metrics), Error> {
        let (mut round, config, scaling) = (*round, self.config, self.scaling);
        let objective = |metrics: &Metrics, model: &[f32]| {
            Objective::new(config, metrics, 1.0, scaling.weights(model)).excess
        };
        for _ in 0..RETRIES {
            let (update, metrics) = self.train(model, &[], &round, 1.0)?;
            if config.plan.step.is_some() {
                return Ok((update, metrics));
            }
            let after: Vec<f32> = model.iter().zip(&update).map(|(a, b)| a + b).collect();
            let allowed = objective(&metrics, model) + 1e-6 * metrics.baseline;
            if metrics.diverged == 0 && objective(&self.score(&after, 1.0)?, &after) <= allowed {
                return Ok((update, metrics));
            }
            round.step /= 4.0;
        }
        Ok((vec![0.0; model.len()], self.score(model, 1.0)?))
    }

    /// About the largest curvature of a batch's loss. It is 0 where the step is given.
    fn smoothness(&mut self, fit: &FitMetrics) -> Result<f64, Error> {
        if self.config.plan.step.is_some() {
            return Ok(0.0);
        }
        let eigenvalue = match self.eigenvalue {
            Some(known) => known,
            None => *self.eigenvalue.insert(self.learner.top_eigenvalue()?),
        };
        let sampling = 1.0 / self.batch as f64 - 1.0 / self.rows as f64;
        Ok(fit.stiffness * (eigenvalue / fit.norm + sampling))
    }

    /// Returns how its steps would change `model`, and the [`score`](Self::score) of that.
    /// SCAFFOLD's `correction` is added to every gradient.
    pub(crate) fn train(
        &mut self,
        model: &[f32],
        correction: &[f32],
        round: &RoundConfig,
        share: f64,
    ) -> Result<(Vec<f32>, Metrics), Error> {
        let plan = &self.config.plan;
        self.learner.load(model);
        let fit = match plan.step {
            None => self.learner.anchor()?,
            Some(_) if plan.privacy.is_some() => FitMetrics::default(),
            Some(_) => self.learner.fit(),
        };
        let mut mu = 0.0;
        match plan.algorithm {
            Algorithm::FedProx => {
                mu = plan.mu;
                (self.learner).add_correction(|at, scale| -(mu as f32) * scale * model[at] * scale);
            }
            Algorithm::Scaffold => self.learner.add_correction(|at, _| correction[at]),
            _ => {}
        }
        let smoothness = self.smoothness(&fit)?;
        let usual = self.config.steps() as f64;
        let steeper = (smoothness / round.smoothness).max(1.0);
        let needed = (usual * steeper).round();
        let sgd = SgdStep {
            size: round.step * (usual / needed),
            l2: plan.l2 + mu,
            bias_l2: mu,
        };
        let mut rng = seeded("rows", &[plan.seed, round.number.into(), self.id.0.into()]);
        let (mut order, mut next): (Vec<u32>, _) = ((0..self.rows as u32).collect(), self.rows);
        for _ in 0..needed.min(usual * MOST_EXTRA) as usize {
            if next + self.batch > self.rows {
                order.shuffle(&mut rng);
                next = 0;
            }
            self.learner.step(&order[next..][..self.batch], sgd);
            next += self.batch;
        }
        let mut update = self.learner.change_from(model);
        let finite = all_finite(&update);
        if !finite {
            update.fill(0.0);
        }
        let mut metrics = self.metrics(&fit, share)?;
        metrics.diverged = i32::from(!finite);
        Ok((update, metrics))
    }
}
