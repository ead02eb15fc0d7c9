//! A round of FedAvg, FedProx or SCAFFOLD.

use zerocopy::IntoBytes;

use super::checkpoint::ClientRecord;
use super::run::{RoundOutcome, Run, STALE_AFTER};
use super::strategy::Strategy;
use crate::config::ClientId;
use crate::learning::{GlobalModel, Metrics, StopReason, is_optimal};
use crate::protocol::{Cohort, Participation, Task};
use crate::{Error, RoundReport};

/// The rounds between two checks for convergence.
const CHECK_EVERY: u32 = 10;

impl Strategy {
    pub(super) fn global(&mut self) -> &mut GlobalModel {
        match self {
            Strategy::Averaging(global) => global,
            Strategy::FullBatch(_) => unreachable!("the algorithm has local steps"),
        }
    }
}

impl Run<'_, '_> {
    /// `available` are in the order in which they are to be sampled.
    pub(super) fn averaging_round(
        &mut self,
        available: &[ClientId],
        report: &mut RoundReport,
    ) -> RoundOutcome {
        let (config, round, selected) = (self.config, report.round, self.sample(available));
        report.asked = selected.len();
        self.forget_lost_variates();
        for id in config.ids() {
            let is_wanted = selected.contains(&id) || !available.contains(&id);
            self.progress.records[id.index()].missed += u32::from(is_wanted);
        }
        let processes: Vec<_> = config
            .ids()
            .map(|id| self.aggregator.clients.process_key(id))
            .collect();

        let (global, records) = (self.strategy.global(), &self.progress.records);
        let round_config =
            global.round_config(config, round, config.plan.noise_parties(selected.len()));
        let numbers = [global.model.as_bytes(), global.control.as_bytes()].concat();
        let participation = |id: ClientId| Participation {
            counted: (records[id.index()].counted).map_or(0, |(round, _)| round),
            releases: records[id.index()].releases,
            idle: false,
        };
        let outcome = (self.aggregator).sum(
            Task::Round(round_config),
            &selected,
            numbers.into(),
            participation,
        )?;
        let exposed = outcome
            .as_ref()
            .map_or(&selected, |aggregate| &aggregate.survivors);
        (exposed.iter()).for_each(|id| self.progress.records[id.index()].releases += 1);
        let Ok(aggregate) = outcome else {
            return Ok(outcome);
        };

        let (snapshot, clients) = (self.snapshot(), [&aggregate.survivors[..], &selected]);
        let global = self.strategy.global();
        let (objective, counts) = global.apply(
            config,
            &self.scaling,
            &round_config,
            &aggregate.words,
            clients,
        )?;
        if let Err(why) = self.sign_round(round, &aggregate, snapshot) {
            return Ok(Err(why));
        }
        report.objective = objective.value().filter(|_| config.plan.privacy.is_none());
        (report.undone, report.clipped) = (
            !counts,
            Metrics::split(&aggregate.words).1.clipped.max(0) as u64,
        );
        if report.clipped > 0 {
            tracing::warn!(
                "round {round}: {} values were clipped to ±2^{}; the range widens",
                report.clipped,
                round_config.range
            );
        }
        for id in &aggregate.survivors {
            let record = &mut self.progress.records[id.index()];
            record.missed = 0;
            if counts {
                record.counted = processes[id.index()].map(|process_key| (round, process_key));
            }
        }
        Ok(Ok(aggregate))
    }

    /// SCAFFOLD's mean control variate must be the mean of the clients' own, and one that is never
    /// renewed pulls the model away without end. If a client has gone, or lost its own with its
    /// process, all start again from zero.
    fn forget_lost_variates(&mut self) {
        let is_lost = |&id: &ClientId| {
            let ClientRecord {
                counted, missed, ..
            } = self.progress.records[id.index()];
            let now = self.aggregator.clients.process_key(id);
            counted.is_some_and(|(_, then)| Some(then) != now || missed >= STALE_AFTER)
        };
        let lost = self.config.ids().find(is_lost);
        let control = &mut self.strategy.global().control;
        if let Some(id) = lost.filter(|_| !control.is_empty()) {
            tracing::info!(
                "{} has been away, so the control variates start afresh",
                self.config.name(id)
            );
            control.fill(0.0);
            self.progress
                .records
                .iter_mut()
                .for_each(|record| record.counted = None);
        }
    }

    /// Only a run that asks all clients anyway is checked before its end.
    pub(super) fn is_check_due(&self, report: &RoundReport) -> bool {
        report.round.is_multiple_of(CHECK_EVERY) && report.survivors == self.config.members.len()
    }

    /// Sums the gradient of a model of local steps, if all clients are free and that can show it to
    /// have converged.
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
        let (point, public_keys) = (
            self.strategy.result(&self.scaling),
            self.aggregator.clients.public_keys(&all),
        );
        let ids = all.clone();
        let task = Task::Derivatives {
            round: None,
            cohort: Cohort { ids, public_keys },
        };
        let outcome = (self.aggregator).sum(task, &all, point.as_bytes().into(), |_| {
            Participation::default()
        })?;
        if let Some(aggregate) = outcome.ok().filter(|aggregate| aggregate.survivors == all)
            && is_optimal(
                config,
                &self.scaling,
                &point,
                Metrics::split(&aggregate.words).0,
            )
        {
            self.progress.stop_reason = Some(StopReason::Converged);
        }
        Ok(())
    }
}
