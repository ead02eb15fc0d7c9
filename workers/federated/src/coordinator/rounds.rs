//! The loop of rounds.

use std::time::Instant;

use rand::seq::SliceRandom;

use super::run::Run;
use super::strategy::Strategy;
use crate::data::Rows;
use crate::random::seeded;
use crate::report::TestSet;
use crate::{Error, Report, RoundReport};

impl Run<'_, '_> {
    pub(super) fn complete(mut self, test: &Option<(Rows, usize)>) -> Result<Report, Error> {
        let plan = &self.config.plan;
        let test_set = TestSet::new(self.config, test, &self.scaling);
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
        if self.progress.history.iter().all(|it| it.survivors == 0) {
            return Err(Error::unrecoverable(
                "every round was aborted, so there is no model",
            ));
        }
        self.finish(&test_set)
    }

    fn round(&mut self, round: u32) -> Result<RoundReport, Error> {
        let (mut available, began) = (self.aggregator.clients.wait_for_quorum()?, Instant::now());
        let seed = self.config.plan.seed;
        available.shuffle(&mut seeded("sample", &[seed, round.into()]));
        let mut report = RoundReport::new(round);
        let outcome = match self.strategy {
            Strategy::Averaging(_) => self.averaging_round(&available, &mut report)?,
            Strategy::FullBatch(_) => self.full_batch_round(&available, &mut report)?,
        };
        match outcome {
            Ok(sum) => {
                #[cfg(test)]
                (self.aggregator.tap.iter()).for_each(|tap| tap(round, &sum.survivors, &sum.words));
                report.survivors = sum.survivors.len();
                for id in sum.survivors {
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
