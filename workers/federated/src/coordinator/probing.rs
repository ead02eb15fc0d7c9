//! A round of Newton's method or L-BFGS.
//!
//! Each trial point is measured on the rows of a whole cohort. Where owners drop out or are
//! sampled, that takes several rounds at the same point, and those whose probe is in add zeros.

use super::method::Method;
use super::rounds::{Played, Run, STALE_AFTER};
use crate::RoundReport;
use crate::bytes::Hex;
use crate::charter::Seat;
use crate::learning::{Search, Tally, add_words, probe_words};
use crate::message::{Account, Cohort, Task};

/// The probes of one point.
pub(super) struct Gathering {
    cohort: Cohort,
    /// Those whose probe is not in yet, each with the process that holds its masks.
    due: Vec<(Seat, Option<Hex<32>>)>,
    words: Vec<i32>,
}

impl Method {
    fn search(&mut self) -> &mut Search {
        match self {
            Method::Search(search) => search,
            Method::Steps(_) => unreachable!("the algorithm has no local steps"),
        }
    }
}

impl Run<'_, '_> {
    fn is_reliable(&self, seat: Seat) -> bool {
        self.progress.standings[seat.index()].missed < STALE_AFTER
    }

    /// The gathering in hand, or a new one if an owner that it waits for has gone.
    fn gather(&mut self, free: &[Seat]) -> Gathering {
        let (table, is_fixed) = (&self.summing.table, self.charter.plan.needs_all_owners());
        let can_come = |&(seat, process): &(Seat, _)| {
            free.contains(&seat)
                && table.process(seat) == process
                && (is_fixed || self.is_reliable(seat))
        };
        if (self.gathering.as_ref()).is_some_and(|it| it.due.iter().all(can_come)) {
            return self.gathering.take().expect("checked above");
        }
        let mut seats = free.to_vec();
        seats.sort_unstable();
        let reliable: Vec<_> =
            (seats.iter().copied().filter(|&seat| self.is_reliable(seat))).collect();
        if !is_fixed && reliable.len() >= self.charter.plan.threshold(0) {
            seats = reliable;
        } else {
            (seats.iter()).for_each(|seat| self.progress.standings[seat.index()].missed = 0);
        }
        let search = self.method.search();
        if search.cohort != seats {
            if !search.cohort.is_empty() {
                tracing::info!("the search goes on with the rows of {} owners", seats.len());
            }
            search.cohort.clone_from(&seats);
            search.restart(self.charter, &self.scaling);
        }
        let cards = table.cards(&seats);
        Gathering {
            due: (seats.iter().map(|&seat| (seat, table.process(seat)))).collect(),
            cohort: Cohort { seats, cards },
            words: vec![0; probe_words(self.charter)],
        }
    }

    /// `free` are in the order in which they are to be sampled.
    pub(super) fn probe_round(&mut self, free: &[Seat], report: &mut RoundReport) -> Played {
        let (charter, round) = (self.charter, report.round);
        let mut gathering = self.gather(free);
        let is_due = |seat: Seat| gathering.due.iter().any(|&(due, _)| due == seat);
        let mut preferred = free.to_vec();
        preferred.sort_by_key(|&seat| !is_due(seat));
        let asked = self.sample(&preferred);
        report.asked = asked.len();
        let task = Task::Probe {
            round: Some(round),
            cohort: gathering.cohort.clone(),
        };
        let account = |seat| Account {
            idle: !is_due(seat),
            ..Account::default()
        };
        let question = self.method.search().question(charter).into();
        let total = match self.summing.sum(task, &asked, question, account)? {
            Ok(total) => total,
            aborted => {
                self.gathering = Some(gathering);
                return Ok(aborted);
            }
        };
        for seat in &asked {
            let missed = &mut self.progress.standings[seat.index()].missed;
            *missed = if total.survivors.contains(seat) {
                0
            } else {
                *missed + 1
            };
        }
        add_words(&mut gathering.words, Tally::split(&total.words).0);
        (gathering.due).retain(|(seat, _)| !total.survivors.contains(seat));

        let (snapshot, mut measured) = (self.snapshot(), None);
        self.gathering = None;
        let search = self.method.search();
        if !gathering.due.is_empty() {
            self.gathering = Some(gathering);
        } else if Tally::split(&gathering.words).1.owners == search.cohort.len() as i32 {
            measured = Some(search.take(charter, &self.scaling, &gathering.words)?);
        } else {
            return Ok(Err(
                "the probes fail their check: an owner sent a wrong vector".into(),
            ));
        }
        if round == charter.plan.rounds {
            search.conclude(&self.scaling);
        }
        if let Err(why) = self.endorse(round, &total, snapshot) {
            self.gathering = None;
            return Ok(Err(why));
        }
        if let Some((objective, is_kept)) = measured {
            (report.objective, report.undone) = (objective.value(), !is_kept);
        }
        Ok(Ok(total))
    }

    /// Whether a search has its verdict. If that lacks some owners, they get one more chance.
    pub(super) fn has_search_ended(&mut self) -> bool {
        let Method::Search(search) = &self.method else {
            return false;
        };
        if search.verdict.is_none() {
            return false;
        } else if search.cohort.len() == self.charter.members.len() {
            return true;
        }
        let grace = self.summing.timeout;
        tracing::info!("waiting up to {} s for absent owners", grace.as_secs_f64());
        self.summing.table.settle(grace, Some(grace));
        let free = self.summing.table.free();
        (free.into_iter()).all(|seat| search.cohort.contains(&seat) || !self.is_reliable(seat))
    }
}
