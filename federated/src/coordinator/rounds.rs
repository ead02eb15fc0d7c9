//! The course of a run: its rounds, and its end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::seq::SliceRandom;
use wiresum_data::Destination;
use zerocopy::IntoBytes;

use super::checkpoint::{self, Progress, Standing};
use super::opening::{open, resume};
use super::signing::digest_of;
use super::summing::{Summing, Total};
use crate::charter::{Charter, Seat};
use crate::data::Rows;
use crate::error::ensure;
use crate::learning::{Global, Tally, Tester, objective};
use crate::ledger::{Book, Bookmark, Signed};
use crate::message::{Order, Task};
use crate::net::Packet;
use crate::random::seeded;
use crate::{Error, Identity, Report, RoundReport};

/// The rounds that an owner can miss in a row and keep its control variate.
const STALE_AFTER: u32 = 10;

pub(super) struct Files {
    pub output: Option<Destination>,
    pub checkpoint: Option<Destination>,
    pub book: Option<Book>,
}

pub(super) struct Run<'r, 'a> {
    pub summing: &'r mut Summing<'a>,
    pub charter: &'a Charter,
    pub identity: &'r Identity,
    files: Files,
    pub progress: Progress,
    pub global: Global,
    #[cfg(test)]
    tap: Option<crate::tests::Tap>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub(super) fn start(
        summing: &'r mut Summing<'a>,
        identity: &'r Identity,
        header: &[u8],
        files: Files,
        resumed: Option<(Progress, Global)>,
    ) -> Result<Self, Error> {
        let charter = summing.charter;
        let (progress, global) = match resumed {
            Some((progress, global)) => (resume(summing, progress, &global), global),
            None => {
                let progress = Progress {
                    standings: vec![Standing::default(); charter.members.len()],
                    ledger: charter
                        .plan
                        .ledger
                        .then(|| Bookmark::header(header, identity)),
                    ..Progress::default()
                };
                (progress, open(summing)?)
            }
        };
        let mut run = Run {
            summing,
            charter,
            identity,
            files,
            progress,
            global,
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
        let (charter, frame) = (self.charter, self.global.frame.clone());
        let mut tester = Tester::new(charter, test, &frame)?;
        for round in self.progress.history.len() as u32 + 1..=charter.plan.rounds {
            let mut report = self.round(round)?;
            report.test = tester.score(&self.global.model);
            tracing::info!("{}", report.line(charter.plan.rounds));
            self.progress.history.push(report);
            self.store()?;
        }
        let trained = self
            .progress
            .history
            .iter()
            .any(|round| round.survivors > 0);
        ensure!(
            trained,
            hopeless,
            "every round was aborted, so there is no model"
        );
        if let Some(output) = &self.files.output {
            charter.save(output, &frame, &self.global.model)?;
        }
        if !self.progress.finished {
            self.finish()?;
        }
        let Progress {
            standings,
            history,
            objective,
            ..
        } = self.progress;
        let mut report = Report::new(charter, history);
        (report.topology, report.objective) = ("switch".into(), objective);
        report.test = tester.score(&self.global.model);
        (report.engine, report.transport) = self.summing.teams.route.clone().unzip();
        for (client, standing) in report.clients.iter_mut().zip(standings) {
            client.rounds = standing.rounds;
            client.epsilon = charter
                .plan
                .privacy
                .map(|privacy| privacy.epsilon(standing.releases));
        }
        report.epsilon = report
            .clients
            .iter()
            .filter_map(|client| client.epsilon)
            .reduce(f64::max);
        report.delta = charter.plan.privacy.map(|privacy| privacy.delta);
        Ok(report)
    }

    fn round(&mut self, round: u32) -> Result<RoundReport, Error> {
        let (charter, plan) = (self.charter, &self.charter.plan);
        let free = self.summing.table.muster()?;
        let (mut asked, began) = (free.clone(), Instant::now());
        asked.shuffle(&mut seeded("sample", &[plan.seed, round.into()]));
        asked.truncate(plan.sample);
        asked.sort_unstable();
        self.forget_lost_variates();
        for seat in charter.seats() {
            let is_wanted = asked.contains(&seat) || !free.contains(&seat);
            self.progress.standings[seat.index()].missed += u32::from(is_wanted);
        }
        let processes: Vec<_> = charter
            .seats()
            .map(|seat| self.summing.table.process(seat))
            .collect();

        let (pace, standings) = (
            self.global
                .pace(charter, round, plan.threshold(asked.len())),
            &self.progress.standings,
        );
        let numbers = [self.global.model.as_bytes(), self.global.control.as_bytes()]
            .concat()
            .into();
        let counted = |seat: Seat| {
            standings[seat.index()]
                .counted
                .map_or(0, |(round, _)| round)
        };
        let outcome = self
            .summing
            .sum(Task::Round(pace), &asked, numbers, counted)?;
        let exposed = outcome.as_ref().map_or(&asked, |total| &total.survivors);
        exposed
            .iter()
            .for_each(|seat| self.progress.standings[seat.index()].releases += 1);

        let mut report = RoundReport {
            round,
            asked: asked.len(),
            ..RoundReport::default()
        };
        let outcome = match outcome {
            Ok(total) => {
                let weight = charter.weight(total.survivors.iter().copied());
                let (of_asked, of_all) = (
                    weight / charter.weight(asked),
                    weight / charter.weight(charter.seats()),
                );
                let mut next = self.global.clone();
                next.apply(charter, &pace, &total.words, of_asked, of_all)?;
                self.endorse(round, &total, &next)
                    .map(|()| (total, next, of_asked))
            }
            Err(why) => Err(why),
        };
        match outcome {
            Ok((
                Total {
                    words, survivors, ..
                },
                next,
                of_asked,
            )) => {
                #[cfg(test)]
                self.tap
                    .iter()
                    .for_each(|tap| tap(round, &survivors, &words));
                let (tally, before) = (
                    Tally::split(&words).1,
                    std::mem::replace(&mut self.global, next),
                );
                (report.survivors, report.clipped) = (survivors.len(), tally.clipped.max(0) as u64);
                report.objective =
                    objective(charter, &before.frame, &before.model, tally.loss / of_asked)
                        .filter(|_| plan.privacy.is_none());
                if report.clipped > 0 {
                    tracing::warn!(
                        "round {round}: {} values were clipped to ±2^{}; the range widens",
                        report.clipped,
                        pace.range
                    );
                }
                for seat in survivors {
                    let standing = &mut self.progress.standings[seat.index()];
                    (standing.rounds, standing.missed) = (standing.rounds + 1, 0);
                    standing.counted = processes[seat.index()].map(|process| (round, process));
                }
            }
            Err(why) => {
                tracing::warn!("round {round} is aborted: {why}");
                if let Some(record) = self.record(Some(round), &self.global, Vec::new()) {
                    self.enter(&Signed {
                        record,
                        signatures: Vec::new(),
                    });
                }
            }
        }
        report.seconds = began.elapsed().as_secs_f64();
        Ok(report)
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
        if let Some(seat) = lost.filter(|_| !self.global.control.is_empty()) {
            tracing::info!(
                "{} has been away, so the control variates start afresh",
                self.charter.member(seat).party.name
            );
            self.global.control.fill(0.0);
            self.progress
                .standings
                .iter_mut()
                .for_each(|standing| standing.counted = None);
        }
    }

    fn store(&mut self) -> Result<(), Error> {
        if let Some(to) = &self.files.checkpoint {
            checkpoint::save(
                to,
                self.identity.party(),
                self.charter,
                &self.progress,
                &self.global,
            )?;
        }
        self.write_ledger()
    }

    fn write_ledger(&mut self) -> Result<(), Error> {
        let both = self.files.book.as_mut().zip(self.progress.ledger.as_ref());
        both.map_or(Ok(()), |(book, mark)| book.write(mark))
    }

    /// Scores the final model, hands it to the owners, and closes the ledger.
    fn finish(&mut self) -> Result<(), Error> {
        let (charter, numbers): (_, Arc<[u8]>) =
            (self.charter, self.global.model.as_bytes().into());
        // An owner that is late for a round should still get the model.
        self.summing
            .table
            .settle(Duration::ZERO, Some(self.summing.timeout));
        let present = match charter.plan.ledger {
            true => self.summing.table.muster()?,
            false => self.summing.table.free(),
        };
        if charter.plan.privacy.is_none()
            && present.len() >= charter.plan.threshold(0)
            && let Ok(total) = self
                .summing
                .sum(Task::Score, &present, numbers.clone(), |_| 0)?
        {
            let (tally, share) = (Tally::split(&total.words).1, total.share(charter, &present));
            let objective = objective(
                charter,
                &self.global.frame,
                &self.global.model,
                tally.loss / share,
            );
            self.progress.objective = objective.filter(|_| tally.diverged == 0);
        }
        let present = self.summing.table.connected();
        let (serial, model) = (self.summing.table.begin(&present), digest_of(&self.global));
        let closing = self.record(
            None,
            &self.global,
            present.iter().map(|&seat| (seat, model)).collect(),
        );
        let rounds = self
            .progress
            .standings
            .iter()
            .map(|standing| standing.rounds)
            .collect();
        let order = Packet::with(
            &Order::Finish {
                serial,
                rounds,
                closing: closing.clone(),
            },
            numbers,
        );
        let limit = self
            .summing
            .deadline
            .map(|deadline| deadline.max(self.summing.timeout));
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
            None => drop(self.summing.table.ask(
                &present,
                limit,
                |_| order.clone(),
                |_, _| Some(()),
            )),
        }
        self.progress.finished = true;
        self.store()
    }
}
