//! A round of FedAvg, FedProx or SCAFFOLD.

use zerocopy::IntoBytes;

use super::checkpoint::Standing;
use super::method::Method;
use super::rounds::{Played, Run, STALE_AFTER};
use crate::charter::Seat;
use crate::learning::{Global, Tally, Verdict, is_optimal};
use crate::message::{Account, Cohort, Task};
use crate::{Error, RoundReport};

/// The rounds between two checks for convergence.
const CHECK_EVERY: u32 = 10;

impl Method {
    pub(super) fn global(&mut self) -> &mut Global {
        match self {
            Method::Steps(global) => global,
            Method::Search(_) => unreachable!("the algorithm has local steps"),
        }
    }
}

impl Run<'_, '_> {
    /// `free` are in the order in which they are to be sampled.
    pub(super) fn step_round(&mut self, free: &[Seat], report: &mut RoundReport) -> Played {
        let (charter, round, asked) = (self.charter, report.round, self.sample(free));
        report.asked = asked.len();
        self.forget_lost_variates();
        for seat in charter.seats() {
            let is_wanted = asked.contains(&seat) || !free.contains(&seat);
            self.progress.standings[seat.index()].missed += u32::from(is_wanted);
        }
        let processes: Vec<_> = charter
            .seats()
            .map(|seat| self.summing.table.process(seat))
            .collect();

        let (global, standings) = (self.method.global(), &self.progress.standings);
        let pace = global.pace(charter, round, charter.plan.crowd(asked.len()));
        let numbers = [global.model.as_bytes(), global.control.as_bytes()].concat();
        let account = |seat: Seat| Account {
            counted: (standings[seat.index()].counted).map_or(0, |(round, _)| round),
            releases: standings[seat.index()].releases,
            idle: false,
        };
        let outcome = (self.summing).sum(Task::Round(pace), &asked, numbers.into(), account)?;
        let exposed = outcome.as_ref().map_or(&asked, |total| &total.survivors);
        (exposed.iter()).for_each(|seat| self.progress.standings[seat.index()].releases += 1);
        let Ok(total) = outcome else {
            return Ok(outcome);
        };

        let (snapshot, owners) = (self.snapshot(), [&total.survivors[..], &asked]);
        let global = self.method.global();
        let (objective, counts) =
            global.apply(charter, &self.scaling, &pace, &total.words, owners)?;
        if let Err(why) = self.endorse(round, &total, snapshot) {
            return Ok(Err(why));
        }
        report.objective = objective.value().filter(|_| charter.plan.privacy.is_none());
        (report.undone, report.clipped) =
            (!counts, Tally::split(&total.words).1.clipped.max(0) as u64);
        if report.clipped > 0 {
            tracing::warn!(
                "round {round}: {} values were clipped to ±2^{}; the range widens",
                report.clipped,
                pace.range
            );
        }
        for seat in &total.survivors {
            let standing = &mut self.progress.standings[seat.index()];
            standing.missed = 0;
            if counts {
                standing.counted = processes[seat.index()].map(|process| (round, process));
            }
        }
        Ok(Ok(total))
    }

    /// SCAFFOLD's mean control variate must be the mean of the owners' own, and one that is never
    /// renewed pulls the model away without end. If an owner has gone, or lost its own with its
    /// process, all start again from zero.
    fn forget_lost_variates(&mut self) {
        let is_lost = |&seat: &Seat| {
            let Standing {
                counted, missed, ..
            } = self.progress.standings[seat.index()];
            let now = self.summing.table.process(seat);
            counted.is_some_and(|(_, then)| Some(then) != now || missed >= STALE_AFTER)
        };
        let lost = self.charter.seats().find(is_lost);
        let control = &mut self.method.global().control;
        if let Some(seat) = lost.filter(|_| !control.is_empty()) {
            tracing::info!(
                "{} has been away, so the control variates start afresh",
                self.charter.name(seat)
            );
            control.fill(0.0);
            self.progress
                .standings
                .iter_mut()
                .for_each(|standing| standing.counted = None);
        }
    }

    /// Only a run that asks all owners anyway is checked before its end.
    pub(super) fn is_check_due(&self, report: &RoundReport) -> bool {
        report.round.is_multiple_of(CHECK_EVERY) && report.survivors == self.charter.members.len()
    }

    /// Sums the gradient of a model of local steps, if all owners are free and that can show it to
    /// have converged.
    pub(super) fn check_model(&mut self) -> Result<(), Error> {
        let (charter, plan) = (self.charter, &self.charter.plan);
        let can_tell = plan.is_measured() && plan.l2 > 0.0 && charter.tol() > 0.0;
        if !can_tell || !plan.algorithm.has_local_steps() {
            return Ok(());
        }
        let all = self.summing.table.free();
        if all.len() < charter.members.len() {
            return Ok(());
        }
        let (point, cards) = (
            self.method.result(&self.scaling),
            self.summing.table.cards(&all),
        );
        let seats = all.clone();
        let task = Task::Probe {
            round: None,
            cohort: Cohort { seats, cards },
        };
        let outcome =
            (self.summing).sum(task, &all, point.as_bytes().into(), |_| Account::default())?;
        if let Some(total) = outcome.ok().filter(|total| total.survivors == all)
            && is_optimal(charter, &self.scaling, &point, Tally::split(&total.words).0)
        {
            self.progress.verdict = Some(Verdict::Converged);
        }
        Ok(())
    }
}
