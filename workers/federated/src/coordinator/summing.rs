//! One sum, from asking the owners to taking off the masks.

use std::sync::Arc;
use std::time::Duration;

use super::table::Table;
use super::teams::Teams;
use crate::Error;
use crate::bytes::Digest;
use crate::charter::{Charter, Seat};
use crate::learning::Tally;
use crate::message::{Account, Answer, Order, Sum, Task};
use crate::net::Packet;
use crate::secure::{Parcels, Tag, unmask};

/// A sum that came out.
pub(super) struct Total {
    pub words: Vec<i32>,
    /// Exactly those whose vectors it holds.
    pub survivors: Vec<Seat>,
    /// One for each of them, if there is a ledger.
    pub commitments: Vec<Digest>,
}

impl Total {
    /// The part of the weight of those asked that its survivors have.
    pub(super) fn share(&self, charter: &Charter, asked: &[Seat]) -> f64 {
        charter.weight(self.survivors.iter().copied()) / charter.weight(asked.iter().copied())
    }
}

/// The sum, or why it was aborted.
pub(super) type Outcome = Result<Total, String>;

pub(super) struct Summing<'a> {
    pub charter: &'a Charter,
    pub federation: Digest,
    pub setting: Digest,
    pub table: Table<'a>,
    pub teams: Teams,
    /// For the steps that take an owner no time.
    pub timeout: Duration,
    /// For training.
    pub deadline: Option<Duration>,
}

struct Ready {
    commitment: Option<Digest>,
    tags: Vec<Tag>,
}

impl Summing<'_> {
    /// `asked` are free owners, and `account` gives what each alone is told.
    pub(super) fn sum(
        &mut self,
        task: Task,
        asked: &[Seat],
        numbers: Arc<[u8]>,
        account: impl Fn(Seat) -> Account,
    ) -> Result<Outcome, Error> {
        let (plan, table) = (&self.charter.plan, &mut self.table);
        // The parts of a probe's total have masks of their own until all are in.
        let threshold = match plan.needs_all_owners() && !matches!(task, Task::Probe { .. }) {
            true => plan.clients,
            false => plan.threshold(asked.len()),
        };
        let sum = Sum {
            serial: table.begin(asked),
            task,
            asked: asked.to_vec(),
            cards: table.cards(asked),
        };
        let work = |seat| {
            Packet::with(
                &Order::Work {
                    sum: sum.clone(),
                    account: account(seat),
                },
                numbers.clone(),
            )
        };
        let too_few = |did| {
            Ok(Err(format!(
                "fewer than {threshold} of {} owners {did}",
                asked.len()
            )))
        };

        let mut sharers = Vec::new();
        if plan.secure {
            // The time that a large model takes to arrive is no sign of a fault.
            sharers = table.ask(asked, self.deadline, work, |_, answer| match answer {
                Answer::Parcels(parcels) if parcels.sealed.len() == asked.len() => Some(parcels),
                _ => None,
            });
            if sharers.len() < threshold {
                return too_few("shared keys");
            }
        }
        let deliver = |seat| {
            let parcels = sharers
                .iter()
                .map(|(from, parcels)| parcels.parcel(*from, place(asked, seat)));
            Packet::new(&Order::Deliver(parcels.collect()))
        };
        let order = |seat| {
            if plan.secure {
                deliver(seat)
            } else {
                work(seat)
            }
        };
        let ready = table.ask(asked, self.deadline, order, |_, answer| match answer {
            Answer::Ready { commitment, tags }
                if tags.len() == sharers.len() && commitment.is_some() == plan.ledger =>
            {
                Some(Ready { commitment, tags })
            }
            _ => None,
        });

        let words = sum.words(self.charter);
        let Some((survivors, mut words)) =
            self.teams.add(table, &seats(&ready), words, threshold)?
        else {
            return too_few("sent a whole vector");
        };
        let ready: Vec<_> = ready
            .into_iter()
            .filter(|(seat, _)| survivors.contains(seat))
            .collect();
        if plan.secure {
            let context = sum.context(&self.setting, &numbers);
            if let Err(why) = self.unmask(&mut words, &context, asked, &sharers, &ready) {
                return Ok(Err(why));
            }
        }
        if Tally::split(&words).1.owners != survivors.len() as i32 {
            return Ok(Err(
                "the sum fails its check: an owner sent a wrong vector or share".into(),
            ));
        }
        let commitments = ready
            .iter()
            .filter_map(|(_, ready)| ready.commitment)
            .collect();
        Ok(Ok(Total {
            words,
            survivors,
            commitments,
        }))
    }

    fn unmask(
        &mut self,
        words: &mut [i32],
        context: &Digest,
        asked: &[Seat],
        sharers: &[(Seat, Parcels)],
        ready: &[(Seat, Ready)],
    ) -> Result<(), String> {
        let (sharing, survivors, limit) = (seats(sharers), seats(ready), Some(self.timeout));
        let threshold = self.charter.plan.threshold(asked.len());
        let too_few = || {
            format!(
                "fewer than {threshold} of {} owners stayed to unmask the sum",
                asked.len()
            )
        };
        let confirm = |seat| {
            let tags = ready
                .iter()
                .map(|(from, ready)| (*from, ready.tags[place(&sharing, seat)]));
            Packet::new(&Order::Confirm(tags.collect()))
        };
        let confirmed = self
            .table
            .ask(&survivors, limit, confirm, |_, answer| match answer {
                Answer::Tags(tags) if tags.len() == survivors.len() => Some(tags),
                _ => None,
            });
        if confirmed.len() < threshold {
            return Err(too_few());
        }
        let reveal = |seat| {
            let tags = confirmed
                .iter()
                .map(|(from, tags)| (*from, tags[place(&survivors, seat)]));
            Packet::new(&Order::Reveal(tags.collect()))
        };
        let revealed = self.table.ask(
            &seats(&confirmed),
            limit,
            reveal,
            |seat, answer| match answer {
                Answer::Shares(shares) if shares.len() == sharers.len() => {
                    Some((place(asked, seat), shares))
                }
                _ => None,
            },
        );
        let revealed: Vec<_> = revealed.into_iter().map(|(_, shares)| shares).collect();
        let revealed = revealed.get(..threshold).ok_or_else(too_few)?;
        unmask(words, context, sharers, &survivors, revealed)
            .ok_or_else(|| "an owner revealed a wrong share".into())
    }
}

fn seats<T>(answers: &[(Seat, T)]) -> Vec<Seat> {
    answers.iter().map(|(seat, _)| *seat).collect()
}

/// The place of a seat in a sorted list that has it.
fn place(seats: &[Seat], seat: Seat) -> usize {
    seats.partition_point(|&other| other < seat)
}
