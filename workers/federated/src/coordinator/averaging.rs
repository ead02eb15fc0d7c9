//! A round of FedAvg, FedProx or SCAFFOLD.

use zerocopy::IntoBytes;

use super::aggregator::exposed;
use super::run::{RoundOutcome, Run, STALE_AFTER};

use crate::config::ClientId;
use crate::learning::{StopReason, is_optimal};
use crate::protocol::{Participation, Task};
use crate::{Error, RoundReport};

/// The rounds between two checks for convergence.
const CHECK_EVERY: u32 = 10;

impl Run<'_, '_> {
    /// `available` are in the order in which they are to be sampled.
    pub(super) fn averaging_round(
        &mut self,
        available: &[ClientId],
        report: &mut RoundReport,
    ) -> RoundOutcome {
        let (config, number, selected) = (self.config, report.round, self.sample(available));
        report.asked = selected.len();
        self.forget_lost_variates();
        let (aggregator, records) = (&mut *self.aggregator, &mut self.progress.records);
        for id in config.ids() {
            let is_wanted = selected.contains(&id) || !available.contains(&id);
            records[id.index()].missed += u32::from(is_wanted);
        }
        let processes = Vec::from_iter(config.ids().map(|id| aggregator.clients.process_key(id)));

        let global = self.strategy.global();
        let round = global.round(config, number, config.plan.noise_parties(selected.len()));
        let numbers = [global.model.as_bytes(), global.control.as_bytes()].concat();
        let participation = |id: ClientId| Participation {
            counted: (records[id.index()].counted).map_or(0, |(round, _)| round),
            releases: records[id.index()].releases,
            idle: false,
        };
        let task = Task::Round(round);
        let outcome = aggregator.sum_with(task, &selected, numbers.into(), participation)?;
        for id in exposed(&outcome, &selected) {
            records[id.index()].releases += 1;
        }
        let Ok(sum) = outcome else {
            return Ok(outcome);
        };

        let (snapshot, clients) = (self.snapshot(), [&sum.survivors[..], &selected]);
        let global = self.strategy.global();
        let (objective, counts) =
            global.apply(config, &self.scaling, &round, &sum.words, clients)?;
        if let Err(why) = self.sign_round(number, &sum, snapshot) {
            return Ok(Err(why));
        }
        report.objective = objective.value().filter(|_| config.plan.privacy.is_none());
        let (clipped, range) = (sum.metrics.clipped.max(0) as u64, round.range);
        (report.undone, report.clipped) = (!counts, clipped);
        if clipped > 0 {
            tracing::warn!(
                "round {number}: {clipped} values were clipped to ±2^{range}; the range widens"
            );
        }
        for id in &sum.survivors {
            let record = &mut self.progress.records[id.index()];
            record.missed = 0;
            if counts {
                record.counted = processes[id.index()].map(|key| (number, key));
            }
        }
        Ok(Ok(sum))
    }

    /// SCAFFOLD's mean control variate must be the mean of the clients' own, and one that is never
    /// renewed pulls the model away without end. If a client has gone, or lost its own with its
    /// process, all start again from zero.
    fn forget_lost_variates(&mut self) {
        let is_lost = |&id: &ClientId| {
            let record = &self.progress.records[id.index()];
            let now = self.aggregator.clients.process_key(id);
            (record.counted)
                .is_some_and(|(_, then)| Some(then) != now || record.missed >= STALE_AFTER)
        };
        let lost = self.config.ids().find(is_lost);
        let control = &mut self.strategy.global().control;
        if let Some(id) = lost.filter(|_| !control.is_empty()) {
            let name = self.config.name(id);
            tracing::info!("{name} has been away, so the control variates start afresh");
            control.fill(0.0);
            (self.progress.records.iter_mut()).for_each(|record| record.counted = None);
        }
    }

    /// Only a run that selects all clients anyway is checked before its end.
    pub(super) fn is_check_due(&self, report: &RoundReport) -> bool {
        report.round.is_multiple_of(CHECK_EVERY) && report.survivors == self.config.members.len()
    }

    /// Sums the gradient of a model of local steps, if all clients are available and that can
    /// show it to have converged.
    pub(super) fn check_model(&mut self) -> Result<(), Error> {
        let (config, plan) = (self.config, &self.config.plan);
        let can_tell = plan.is_measured() && plan.l2 > 0.0 && config.tol() > 0.0;
        if !can_tell || !plan.algorithm.has_local_steps() {
            return Ok(());
        }
        let all = self.aggregator.clients.available();
        if all.len() < config.members.len() {
            return Ok(());
        }
        let point = self.strategy.result(&self.scaling);
        let (round, cohort) = (None, self.aggregator.clients.cohort(all.clone()));
        let task = Task::Derivatives { round, cohort };
        if let Ok(sum) = self.aggregator.sum(task, &all, point.as_bytes())?
            && sum.survivors == all
            && is_optimal(config, &self.scaling, &point, sum.payload())
        {
            self.progress.stop_reason = Some(StopReason::Converged);
        }
        Ok(())
    }
}
