//! The end of a run: evaluating its model, and sending that to the clients.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::run::Run;
use super::strategy::Strategy;
use crate::config::ClientId;

use crate::learning::{Objective, StopReason, diverged};
use crate::ledger::point_digest;
use crate::net::Message;
use crate::protocol::{Finish, Instruction, Task};
use crate::report::{TestSet, warn_unconverged};
use crate::{Error, Report};

impl Run<'_, '_> {
    pub(super) fn finish(mut self, test_set: &TestSet<'_>) -> Result<Report, Error> {
        let (config, plan) = (self.config, &self.config.plan);
        // A client that is late for a round should still get the model.
        let limit = Some(self.aggregator.timeout);
        (self.aggregator.clients).wait_for_stragglers(Duration::ZERO, limit);
        let evaluated = match self.evaluate() {
            Err(error) if error.is_unrecoverable() => return Err(error),
            other => other,
        };
        // Whatever else goes wrong from here on, the model is trained.
        let point = self.strategy.result(&self.scaling);
        if let Some(output) = &self.files.output {
            config.save(output, &point)?;
        }
        let converged = evaluated?;
        self.distribute(&point, converged)?;

        let mut report = Report::new(config, self.progress.history);
        (report.topology, report.converged) = ("switch".into(), converged);
        (report.objective, report.test) = (self.progress.objective, test_set.score(|| point));
        (report.engine, report.transport) = self.aggregator.jobs.route.clone().unzip();
        for (client, record) in report.clients.iter_mut().zip(self.progress.records) {
            client.rounds = record.rounds;
            client.epsilon = (plan.privacy).map(|privacy| privacy.epsilon(record.releases));
        }
        let spent = report.clients.iter().filter_map(|client| client.epsilon);
        report.epsilon = spent.reduce(f64::max);
        report.delta = plan.privacy.map(|privacy| privacy.delta);
        Ok(report)
    }

    /// Settles on the final model and scores it. Returns whether it has converged.
    fn evaluate(&mut self) -> Result<bool, Error> {
        let (config, rounds) = (self.config, self.progress.history.len());
        let mut scored = self.score()?;
        if let Strategy::FullBatch(optimiser) = &self.strategy {
            self.progress.stop_reason = optimiser.stop_reason;
            if scored.is_none() {
                let kept = self.progress.history.iter().filter(|round| !round.undone);
                self.progress.objective = kept.rev().find_map(|round| round.objective);
            }
            let absent = config.names(|id| !optimiser.cohort.contains(id));
            if !absent.is_empty() {
                tracing::warn!("the model has not converged: it leaves out the rows of {absent}");
                return Ok(false);
            }
        } else if config.plan.step.is_some() {
            if scored.is_some_and(|(objective, _)| objective.has_diverged()) {
                return Err(diverged(config, rounds as u32));
            }
        } else if self.progress.stop_reason.is_none() {
            // No round has seen the last update's effect.
            let global = self.strategy.global();
            if let Some((objective, clients)) = &scored
                && !global.kept.is_empty()
                && (global.has_risen(objective, clients) || objective.is_worse_than_start())
            {
                global.model.clone_from(&global.kept);
                scored = self.score()?;
            }
            if scored.is_some_and(|(objective, _)| objective.is_worse_than_start()) {
                tracing::warn!("no round did better than a constant, so the model is that");
                self.strategy.global().model = self.scaling.start();
                self.score()?;
            }
            self.check_model()?;
        }
        warn_unconverged(config, self.progress.stop_reason, rounds);
        Ok(self.progress.stop_reason == Some(StopReason::Converged))
    }

    /// Notes the objective of the result on the rows of all who are there, and says who those are.
    fn score(&mut self) -> Result<Option<(Objective, Vec<ClientId>)>, Error> {
        let (config, clients) = (self.config, &mut self.aggregator.clients);
        let present = match config.plan.ledger {
            true => clients.wait_for(config.plan.threshold(0), "")?,
            false => clients.available(),
        };
        self.progress.objective = None;
        if config.plan.privacy.is_some() || present.len() < config.plan.quorum() {
            return Ok(None);
        }
        let point = self.strategy.result(&self.scaling);
        let outcome = (self.aggregator).sum(Task::Score, &present, point.as_bytes())?;
        Ok(outcome.ok().map(|sum| {
            let objective = Objective::at(config, &sum.metrics, sum.share, &point);
            self.progress.objective = objective.value();
            (objective, sum.survivors)
        }))
    }

    /// Gives the clients the final model, and closes the ledger.
    fn distribute(&mut self, point: &[f64], converged: bool) -> Result<(), Error> {
        let (config, present) = (self.config, self.aggregator.clients.connected());
        let closing = config.plan.ledger.then(|| {
            let model = point_digest(config, point);
            let participants = present.iter().map(|&id| (id, model));
            self.record(None, [model; 2], participants.collect())
        });
        let records = self.progress.records.iter();
        let finish = Finish {
            serial: self.aggregator.clients.begin(&present),
            rounds: records.map(|record| record.rounds).collect(),
            converged,
            closing: closing.clone(),
        };
        let message = Message::with(&Instruction::Finish(finish), point.as_bytes());
        let limit = (self.aggregator.deadline).map(|it| it.max(self.aggregator.timeout));
        if let Some(record) = closing {
            let signed = match present.len() >= config.plan.threshold(0) {
                true => self.collect_signatures(record, &present, &message, limit),
                false => Err("too few clients are left".into()),
            };
            let problem = "the model is trained, but the ledger cannot be closed";
            signed.map_err(|why| Error::run(format!("{problem}: {why}")))?;
        } else {
            (self.aggregator.clients).request(
                &present,
                limit,
                |_| message.clone(),
                |_, _| Some(()),
            );
        }
        self.progress.finished = true;
        self.store()
    }
}
