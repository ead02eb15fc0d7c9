//! The course of a run.

use std::time::Instant;

use rand::seq::SliceRandom;
use wiresum_data::Destination;

use super::checkpoint::{self, Progress, Standing};
use super::method::Method;
use super::opening::{open, resume};
use super::probing::Gathering;
use super::summing::{Summing, Total};
use crate::charter::{Charter, Seat};
use crate::data::Rows;
use crate::error::ensure;
use crate::learning::{Scaling, Tester};
use crate::ledger::{Book, Bookmark};
use crate::random::seeded;
use crate::{Error, Identity, Report, RoundReport};

/// An owner that misses so many rounds in a row is no longer counted on.
pub(super) const STALE_AFTER: u32 = 10;

/// A round's sum if it counts, or why the round was aborted.
pub(super) type Played = Result<Result<Total, String>, Error>;

pub(super) struct Files {
    pub output: Option<Destination>,
    pub checkpoint: Option<Destination>,
    pub book: Option<Book>,
}

pub(super) struct Run<'r, 'a> {
    pub summing: &'r mut Summing<'a>,
    pub charter: &'a Charter,
    pub identity: &'r Identity,
    pub files: Files,
    pub progress: Progress,
    pub scaling: Scaling,
    pub method: Method,
    /// The probes of the trial point that are in so far.
    pub gathering: Option<Gathering>,
    #[cfg(test)]
    tap: Option<crate::tests::Tap>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub(super) fn start(
        summing: &'r mut Summing<'a>,
        identity: &'r Identity,
        header: &[u8],
        files: Files,
        resumed: Option<(Progress, Scaling, Method)>,
    ) -> Result<Self, Error> {
        let charter = summing.charter;
        let (progress, scaling, method) = match resumed {
            Some((mut progress, scaling, method)) => {
                resume(summing, &mut progress, &scaling);
                (progress, scaling, method)
            }
            None => {
                let mut progress = Progress {
                    standings: vec![Standing::default(); charter.members.len()],
                    ledger: charter
                        .plan
                        .ledger
                        .then(|| Bookmark::header(header, identity)),
                    ..Progress::default()
                };
                let (scaling, method) = open(summing, &mut progress.standings)?;
                (progress, scaling, method)
            }
        };
        let mut run = Run {
            summing,
            charter,
            identity,
            files,
            progress,
            scaling,
            method,
            gathering: None,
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
        let (plan, tester) = (
            &self.charter.plan,
            Tester::new(self.charter, test, &self.scaling),
        );
        for round in self.progress.history.len() as u32 + 1..=plan.rounds {
            if self.progress.verdict.is_some() || self.has_search_ended() {
                break;
            }
            let mut report = self.round(round)?;
            report.test = tester.score(|| self.method.result(&self.scaling));
            tracing::info!("{}", report.line(plan.rounds));
            self.progress.history.push(report);
            self.store()?;
        }
        ensure!(
            (self.progress.history.iter()).any(|round| round.survivors > 0),
            hopeless,
            "every round was aborted, so there is no model"
        );
        self.close(&tester)
    }

    fn round(&mut self, round: u32) -> Result<RoundReport, Error> {
        let (mut free, began) = (self.summing.table.muster()?, Instant::now());
        free.shuffle(&mut seeded(
            "sample",
            &[self.charter.plan.seed, round.into()],
        ));
        let mut report = RoundReport {
            round,
            ..RoundReport::default()
        };
        let played = match self.method {
            Method::Steps(_) => self.step_round(&free, &mut report)?,
            Method::Search(_) => self.probe_round(&free, &mut report)?,
        };
        match played {
            Ok(total) => {
                #[cfg(test)]
                (self.tap.iter()).for_each(|tap| tap(round, &total.survivors, &total.words));
                report.survivors = total.survivors.len();
                for seat in total.survivors {
                    self.progress.standings[seat.index()].rounds += 1;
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

    /// As many of `preferred` as a round asks, in the order of their seats.
    pub(super) fn sample(&self, preferred: &[Seat]) -> Vec<Seat> {
        let mut asked = preferred[..preferred.len().min(self.charter.plan.sample)].to_vec();
        asked.sort_unstable();
        asked
    }

    pub(super) fn store(&mut self) -> Result<(), Error> {
        if let Some(to) = &self.files.checkpoint {
            let standings = self.progress.standings.iter_mut();
            for (standing, &known) in standings.zip(&self.summing.table.fingerprints) {
                standing.fingerprint = known;
            }
            checkpoint::save(
                to,
                self.identity.party(),
                self.charter,
                &self.progress,
                &self.scaling,
                &self.method,
            )?;
        }
        self.write_ledger()
    }

    fn write_ledger(&mut self) -> Result<(), Error> {
        let both = self.files.book.as_mut().zip(self.progress.ledger.as_ref());
        both.map_or(Ok(()), |(book, mark)| book.write(mark))
    }
}
