//! The end of a run: judging its model, and handing that over.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::method::Method;
use super::rounds::Run;
use crate::charter::Seat;
use crate::error::ensure;
use crate::learning::{Objective, Tally, Tester, Verdict, diverged};
use crate::message::{Account, Order, Task};
use crate::net::Packet;
use crate::report::warn_unconverged;
use crate::{Error, Report};

impl Run<'_, '_> {
    pub(super) fn close(mut self, tester: &Tester<'_>) -> Result<Report, Error> {
        let (charter, plan) = (self.charter, &self.charter.plan);
        // An owner that is late for a round should still get the model.
        (self.summing.table).settle(Duration::ZERO, Some(self.summing.timeout));
        let judged = self.judge();
        if judged.as_ref().is_err_and(Error::is_hopeless) {
            return Err(judged.expect_err("checked above"));
        }
        // Whatever else goes wrong from here on, the model is trained.
        let point = self.method.result(&self.scaling);
        if let Some(output) = &self.files.output {
            charter.save(output, &point)?;
        }
        let converged = judged?;
        self.hand_over(&point, converged)?;

        let mut report = Report::new(charter, self.progress.history);
        (report.topology, report.converged) = ("switch".into(), converged);
        (report.objective, report.test) = (self.progress.objective, tester.score(|| point));
        (report.engine, report.transport) = self.summing.teams.route.clone().unzip();
        for (client, standing) in report.clients.iter_mut().zip(self.progress.standings) {
            client.rounds = standing.rounds;
            client.epsilon = (plan.privacy).map(|privacy| privacy.epsilon(standing.releases));
        }
        let spent = report.clients.iter().filter_map(|client| client.epsilon);
        report.epsilon = spent.reduce(f64::max);
        report.delta = plan.privacy.map(|privacy| privacy.delta);
        Ok(report)
    }

    /// Settles on the final model and scores it. Returns whether it has converged.
    fn judge(&mut self) -> Result<bool, Error> {
        let (charter, rounds) = (self.charter, self.progress.history.len());
        let mut scored = self.score()?;
        if let Method::Search(search) = &self.method {
            self.progress.verdict = search.verdict;
            if scored.is_none() {
                let kept = self.progress.history.iter().filter(|round| !round.undone);
                self.progress.objective = kept.rev().find_map(|round| round.objective);
            }
            let absent = charter.seats().filter(|seat| !search.cohort.contains(seat));
            let absent: Vec<_> = absent.map(|seat| charter.name(seat)).collect();
            if !absent.is_empty() {
                tracing::warn!(
                    "the model has not converged: it leaves out the rows of {}",
                    absent.join(", ")
                );
                return Ok(false);
            }
        } else if charter.plan.step.is_some() {
            ensure!(
                scored.is_none_or(|(objective, _)| !objective.has_diverged()),
                hopeless,
                "{}",
                diverged(charter, rounds as u32)
            );
        } else if self.progress.verdict.is_none() {
            // No round has seen the last update's effect.
            let global = self.method.global();
            if let Some((objective, owners)) = &scored
                && !global.kept.is_empty()
                && (global.has_risen(objective, owners) || objective.is_worse_than_start())
            {
                global.model.clone_from(&global.kept);
                scored = self.score()?;
            }
            if scored.is_some_and(|(objective, _)| objective.is_worse_than_start()) {
                tracing::warn!("no round did better than a constant, so the model is that");
                self.method.global().model = self.scaling.start();
                self.score()?;
            }
            self.check_model()?;
        }
        warn_unconverged(charter, self.progress.verdict, rounds);
        Ok(self.progress.verdict == Some(Verdict::Converged))
    }

    /// Notes the objective of the result on the rows of all who are there, and says who those are.
    fn score(&mut self) -> Result<Option<(Objective, Vec<Seat>)>, Error> {
        let (charter, table) = (self.charter, &mut self.summing.table);
        let present = match charter.plan.ledger {
            true => table.await_free(charter.plan.threshold(0), "")?,
            false => table.free(),
        };
        self.progress.objective = None;
        if charter.plan.privacy.is_some() || present.len() < charter.plan.quorum() {
            return Ok(None);
        }
        let point = self.method.result(&self.scaling);
        let numbers = point.as_bytes().into();
        let outcome = (self.summing).sum(Task::Score, &present, numbers, |_| Account::default())?;
        Ok(outcome.ok().map(|total| {
            let (tally, share) = (Tally::split(&total.words).1, total.share(charter, &present));
            let objective = Objective::at(charter, &tally, share, &point);
            self.progress.objective = objective.value();
            (objective, total.survivors)
        }))
    }

    /// Gives the owners the final model, and closes the ledger.
    fn hand_over(&mut self, point: &[f64], converged: bool) -> Result<(), Error> {
        let (charter, present) = (self.charter, self.summing.table.connected());
        let closing = charter.plan.ledger.then(|| {
            let model = charter.digest(point);
            let participants = present.iter().map(|&seat| (seat, model));
            self.record(None, [model; 2], participants.collect())
        });
        let standings = self.progress.standings.iter();
        let finish = Order::Finish {
            serial: self.summing.table.begin(&present),
            rounds: standings.map(|standing| standing.rounds).collect(),
            converged,
            closing: closing.clone(),
        };
        let order = Packet::with(&finish, point.as_bytes().into());
        let limit = (self.summing.deadline).map(|deadline| deadline.max(self.summing.timeout));
        match closing {
            Some(record) => {
                let enough = match present.len() >= charter.plan.threshold(0) {
                    true => self.collect_signatures(record, &present, &order, limit),
                    false => Err("too few owners are left".into()),
                };
                enough.map_err(|why| {
                    Error::run(format!(
                        "the model is trained, but the ledger cannot be closed: {why}"
                    ))
                })?;
            }
            None => {
                drop((self.summing.table).ask(&present, limit, |_| order.clone(), |_, _| Some(())))
            }
        }
        self.progress.finished = true;
        self.store()
    }
}
