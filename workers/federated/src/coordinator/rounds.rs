//! The course of a run.

use std::time::Instant;

use rand::seq::SliceRandom;

use super::aggregator::Aggregator;
use super::checkpoint::{ClientRecord, RunProgress};
use super::run::{Files, Run};
use super::setup::{resume, start};
use super::strategy::Strategy;
use crate::data::Rows;
use crate::error::ensure;
use crate::learning::Scaling;
use crate::ledger::LedgerTail;
use crate::random::seeded;
use crate::report::TestSet;
use crate::{Error, Identity, Report, RoundReport};

impl<'r, 'a> Run<'r, 'a> {
    pub(super) fn start(
        aggregator: &'r mut Aggregator<'a>,
        identity: &'r Identity,
        header: &[u8],
        files: Files,
        resumed: Option<(RunProgress, Scaling, Strategy)>,
    ) -> Result<Self, Error> {
        let config = aggregator.config;
        let (progress, scaling, strategy) = match resumed {
            Some((mut progress, scaling, strategy)) => {
                resume(aggregator, &mut progress, &scaling);
                (progress, scaling, strategy)
            }
            None => {
                let mut progress = RunProgress {
                    records: vec![ClientRecord::default(); config.members.len()],
                    ledger: config
                        .plan
                        .ledger
                        .then(|| LedgerTail::header(header, identity)),
                    ..RunProgress::default()
                };
                let (scaling, strategy) = start(aggregator, &mut progress.records)?;
                (progress, scaling, strategy)
            }
        };
        let mut run = Run {
            aggregator,
            config,
            identity,
            files,
            progress,
            scaling,
            strategy,
            partial: None,
            #[cfg(test)]
            tap: None,
        };
        // A ledger that does not go with the checkpoint must stop the run before that is replaced.
        if !run.progress.history.is_empty() {
            run.write_ledger()?;
        }
        run.store()?;
        Ok(run)
    }

    #[cfg(test)]
    pub(super) fn with_tap(self, tap: Option<crate::tests::Tap>) -> Self {
        Run { tap, ..self }
    }

    pub(super) fn complete(mut self, test: &Option<(Rows, usize)>) -> Result<Report, Error> {
        let (plan, test_set) = (
            &self.config.plan,
            TestSet::new(self.config, test, &self.scaling),
        );
        for round in self.progress.history.len() as u32 + 1..=plan.rounds {
            if self.progress.stop_reason.is_some() || self.has_optimiser_stopped() {
                break;
            }
            let mut report = self.round(round)?;
            report.test = test_set.score(|| self.strategy.result(&self.scaling));
            tracing::info!("{}", report.line(plan.rounds));
            self.progress.history.push(report);
            self.store()?;
        }
        ensure!(
            (self.progress.history.iter()).any(|round| round.survivors > 0),
            unrecoverable,
            "every round was aborted, so there is no model"
        );
        self.close(&test_set)
    }

    fn round(&mut self, round: u32) -> Result<RoundReport, Error> {
        let (mut available, began) = (self.aggregator.clients.wait_for_quorum()?, Instant::now());
        available.shuffle(&mut seeded(
            "sample",
            &[self.config.plan.seed, round.into()],
        ));
        let mut report = RoundReport {
            round,
            ..RoundReport::default()
        };
        let outcome = match self.strategy {
            Strategy::Averaging(_) => self.averaging_round(&available, &mut report)?,
            Strategy::FullBatch(_) => self.derivative_round(&available, &mut report)?,
        };
        match outcome {
            Ok(aggregate) => {
                #[cfg(test)]
                (self.tap.iter())
                    .for_each(|tap| tap(round, &aggregate.survivors, &aggregate.words));
                report.survivors = aggregate.survivors.len();
                for id in aggregate.survivors {
                    self.progress.records[id.index()].rounds += 1;
                }
            }
            Err(why) => {
                tracing::warn!("round {round} is aborted: {why}");
                self.enter_aborted(round);
            }
        }
        report.seconds = began.elapsed().as_secs_f64();
        if self.is_check_due(&report) {
            self.check_model()?;
        }
        Ok(report)
    }
}
