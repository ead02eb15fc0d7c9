//! A round of Newton's method or L-BFGS.
//!
//! Each trial point is measured on the rows of a whole cohort. Where clients drop out or are
//! sampled, that takes several rounds at the same point, and those whose part is in add zeros.

use super::run::{PartialSum, RoundOutcome, Run, STALE_AFTER};
use super::strategy::Strategy;
use crate::RoundReport;

use crate::config::ClientId;
use crate::learning::{Metrics, accumulate, derivatives_len};
use crate::protocol::{Participation, Task};

impl Run<'_, '_> {
    fn is_reliable(&self, id: ClientId) -> bool {
        self.progress.records[id.index()].missed < STALE_AFTER
    }

    /// The current partial sum, or a new one if a client that it waits for has gone.
    fn partial_sum(&mut self, available: &[ClientId]) -> PartialSum {
        let clients = &self.aggregator.clients;
        let is_fixed = self.config.plan.needs_all_clients();
        let can_come = |&(id, process_key): &(ClientId, _)| {
            available.contains(&id)
                && clients.process_key(id) == process_key
                && (is_fixed || self.is_reliable(id))
        };
        if (self.partial.as_ref()).is_some_and(|it| it.due.iter().all(can_come)) {
            return self.partial.take().expect("checked above");
        }
        let mut ids = available.to_vec();
        ids.sort_unstable();
        let reliable: Vec<_> = (ids.iter().copied().filter(|&id| self.is_reliable(id))).collect();
        if !is_fixed && reliable.len() >= self.config.plan.threshold(0) {
            ids = reliable;
        } else {
            (ids.iter()).for_each(|id| self.progress.records[id.index()].missed = 0);
        }
        let optimiser = self.strategy.optimiser();
        if optimiser.cohort != ids {
            if !optimiser.cohort.is_empty() {
                tracing::info!("training goes on with the rows of {} clients", ids.len());
            }
            optimiser.cohort.clone_from(&ids);
            optimiser.restart(self.config, &self.scaling);
        }

        PartialSum {
            due: (ids.iter().map(|&id| (id, clients.process_key(id)))).collect(),
            cohort: clients.cohort(ids),
            words: vec![0; derivatives_len(self.config)],
        }
    }

    /// `available` are in the order in which they are to be sampled.
    pub(super) fn full_batch_round(
        &mut self,
        available: &[ClientId],
        report: &mut RoundReport,
    ) -> RoundOutcome {
        let (config, round) = (self.config, report.round);
        let mut partial = self.partial_sum(available);
        let is_due = |id: ClientId| partial.due.iter().any(|&(due, _)| due == id);
        let mut preferred = available.to_vec();
        preferred.sort_by_key(|&id| !is_due(id));
        let selected = self.sample(&preferred);
        report.asked = selected.len();
        let task = Task::Derivatives {
            round: Some(round),
            cohort: partial.cohort.clone(),
        };
        let participation = |id| Participation {
            idle: !is_due(id),
            ..Participation::default()
        };
        let query = self.strategy.optimiser().query(config).into();
        let outcome = (self.aggregator).sum_with(task, &selected, query, participation)?;
        let Ok(sum) = outcome else {
            self.partial = Some(partial);
            return Ok(outcome);
        };
        for id in &selected {
            let missed = &mut self.progress.records[id.index()].missed;
            *missed = (*missed + 1) * u32::from(!sum.survivors.contains(id));
        }
        accumulate(&mut partial.words, sum.payload());
        (partial.due).retain(|(id, _)| !sum.survivors.contains(id));

        let (snapshot, mut measured) = (self.snapshot(), None);
        self.partial = None;
        let optimiser = self.strategy.optimiser();
        if !partial.due.is_empty() {
            self.partial = Some(partial);
        } else if Metrics::split(&partial.words).1.clients == optimiser.cohort.len() as i32 {
            measured = Some(optimiser.step(config, &self.scaling, &partial.words)?);
        } else {
            let why = "the derivatives fail their check: a client sent a wrong vector";
            return Ok(Err(why.into()));
        }
        if round == config.plan.rounds {
            optimiser.conclude(&self.scaling);
        }
        if let Err(why) = self.sign_round(round, &sum, snapshot) {
            self.partial = None;
            return Ok(Err(why));
        }
        if let Some((objective, is_kept)) = measured {
            (report.objective, report.undone) = (objective.value(), !is_kept);
        }
        Ok(Ok(sum))
    }

    /// If it has stopped without some clients, they get one more chance.
    pub(super) fn has_optimiser_stopped(&mut self) -> bool {
        let Strategy::FullBatch(optimiser) = &self.strategy else {
            return false;
        };
        if optimiser.stop_reason.is_none() {
            return false;
        } else if optimiser.cohort.len() == self.config.members.len() {
            return true;
        }
        let grace = self.aggregator.timeout;
        tracing::info!("waiting up to {} s for absent clients", grace.as_secs_f64());
        let clients = &mut self.aggregator.clients;
        clients.wait_for_stragglers(grace, Some(grace));
        (clients.available().into_iter())
            .all(|id| optimiser.cohort.contains(&id) || !self.is_reliable(id))
    }
}
