//! An owner's part of a round: steps on its own rows.

use rand::seq::SliceRandom;
use wiresum_data::Matrix;
use wiresum_trainer::local::{Fit, Learner, Stride};

use super::{Exact, Objective, Pace, Scaling, Tally};
use crate::charter::{Charter, Seat};
use crate::data::Rows;
use crate::plan::BATCH;
use crate::random::seeded;
use crate::{Algorithm, Error};

/// How often steps that raise an owner's own objective are taken again, each time a quarter as long.
const RETRIES: usize = 8;
/// However steep its loss, an owner takes at most this many times the usual number of steps.
const MOST_EXTRA: f64 = 16.0;

pub(crate) struct Local<'a> {
    charter: &'a Charter,
    seat: Seat,
    scaling: &'a Scaling,
    exact: &'a Exact<'a>,
    learner: Learner<'a>,
    rows: usize,
    batch: usize,
    eigenvalue: Option<f64>,
}

impl<'a> Local<'a> {
    /// `rows` are less the scaling's origins.
    pub(crate) fn new(
        charter: &'a Charter,
        seat: Seat,
        rows: &'a Rows,
        scaling: &'a Scaling,
        exact: &'a Exact<'a>,
    ) -> Result<Self, Error> {
        // A step moves every weight, so a batch should hold about as many values.
        let usual = match &rows.matrix {
            Matrix::Sparse(sparse) => {
                BATCH.max(sparse.columns() * sparse.rows() / sparse.nonzeros().max(1))
            }
            _ => BATCH,
        };
        Ok(Local {
            charter,
            seat,
            scaling,
            exact,
            learner: rows.learner(charter, &scaling.frame)?,
            rows: rows.targets.len(),
            batch: charter.plan.batch.unwrap_or(usual).min(rows.targets.len()),
            eigenvalue: None,
        })
    }

    fn fit(&mut self, model: &[f32]) -> Fit {
        self.learner.load(model);
        self.learner.fit()
    }

    fn tally(&mut self, fit: &Fit, share: f64) -> Result<Tally, Error> {
        Ok(Tally {
            smoothness: share * self.smoothness(fit)?,
            ..self.exact.tally(fit.loss - self.exact.floor, share)
        })
    }

    /// The loss of `model`, and its smoothness there, both times `share`.
    pub(crate) fn score(&mut self, model: &[f32], share: f64) -> Result<Tally, Error> {
        let fit = self.fit(model);
        self.tally(&fit, share)
    }

    /// As [`descend`](Self::descend), where no coordinator sees the objective and could undo a
    /// round. A chosen step is cut until it lowers this owner's own.
    pub(crate) fn descend_safely(
        &mut self,
        model: &[f32],
        pace: &Pace,
    ) -> Result<(Vec<f32>, Tally), Error> {
        let (mut pace, charter, scaling) = (*pace, self.charter, self.scaling);
        let objective = |tally: &Tally, model: &[f32]| {
            Objective::new(charter, tally, 1.0, scaling.weights(model)).excess
        };
        for _ in 0..RETRIES {
            let (update, tally) = self.descend(model, &[], &pace, 1.0)?;
            if charter.plan.step.is_some() {
                return Ok((update, tally));
            }
            let after: Vec<f32> = model.iter().zip(&update).map(|(a, b)| a + b).collect();
            let allowed = objective(&tally, model) + 1e-6 * tally.baseline;
            if tally.diverged == 0 && objective(&self.score(&after, 1.0)?, &after) <= allowed {
                return Ok((update, tally));
            }
            pace.step /= 4.0;
        }
        Ok((vec![0.0; model.len()], self.score(model, 1.0)?))
    }

    /// About the largest curvature of a batch's loss. It is 0 where the step is given.
    fn smoothness(&mut self, fit: &Fit) -> Result<f64, Error> {
        if self.charter.plan.step.is_some() {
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
    pub(crate) fn descend(
        &mut self,
        model: &[f32],
        correction: &[f32],
        pace: &Pace,
        share: f64,
    ) -> Result<(Vec<f32>, Tally), Error> {
        let plan = &self.charter.plan;
        self.learner.load(model);
        let fit = match plan.step {
            None => self.learner.anchor()?,
            Some(_) if plan.privacy.is_some() => Fit::default(),
            Some(_) => self.learner.fit(),
        };
        let mu = if plan.algorithm == Algorithm::FedProx {
            plan.mu
        } else {
            0.0
        };
        match plan.algorithm {
            Algorithm::FedProx => self
                .learner
                .add_drift(|at, scale| -(mu as f32) * scale * model[at] * scale),
            Algorithm::Scaffold => self.learner.add_drift(|at, _| correction[at]),
            _ => {}
        }
        let smoothness = self.smoothness(&fit)?;
        let (usual, steeper) = (
            self.charter.steps() as f64,
            (smoothness / pace.smoothness).max(1.0),
        );
        let needed = (usual * steeper).round();
        let stride = Stride {
            size: pace.step * (usual / needed),
            l2: plan.l2 + mu,
            bias_l2: mu,
        };
        let mut rng = seeded("rows", &[plan.seed, pace.round.into(), self.seat.0.into()]);
        let (mut order, mut next): (Vec<u32>, _) = ((0..self.rows as u32).collect(), self.rows);
        for _ in 0..needed.min(usual * MOST_EXTRA) as usize {
            if next + self.batch > self.rows {
                order.shuffle(&mut rng);
                next = 0;
            }
            self.learner.step(&order[next..][..self.batch], stride);
            next += self.batch;
        }
        let mut update = self.learner.change_from(model);
        let finite = update
            .iter()
            .fold(true, |all, value| all & value.is_finite());
        if !finite {
            update.fill(0.0);
        }
        let tally = Tally {
            diverged: i32::from(!finite),
            ..self.tally(&fit, share)?
        };
        Ok((update, tally))
    }
}
