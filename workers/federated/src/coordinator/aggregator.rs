//! One sum, from asking the clients to taking off the masks.

use std::sync::Arc;
use std::time::Duration;

use super::client_manager::ClientManager;
use super::switch_jobs::SwitchJobs;
use crate::Error;
use crate::bytes::Digest;
use crate::config::{ClientId, Configuration};
use crate::learning::Metrics;
use crate::net::Message;
use crate::protocol::{Aggregation, Answer, Instruction, Participation, Task};
use crate::secure::{ShareBundle, Tag, unmask};

/// A sum that came out.
pub(super) struct Aggregate {
    pub words: Vec<i32>,
    /// Exactly those whose vectors it holds.
    pub survivors: Vec<ClientId>,
    /// One for each of them, if there is a ledger.
    pub commitments: Vec<Digest>,
}

impl Aggregate {
    /// The part of the weight of those asked that its survivors have.
    pub(super) fn share(&self, config: &Configuration, selected: &[ClientId]) -> f64 {
        config.weight(self.survivors.iter().copied()) / config.weight(selected.iter().copied())
    }
}

/// The sum, or why it was aborted.
pub(super) type Outcome = Result<Aggregate, String>;

pub(super) struct Aggregator<'a> {
    pub config: &'a Configuration,
    pub federation: Digest,
    pub setup_digest: Digest,
    pub clients: ClientManager<'a>,
    pub jobs: SwitchJobs,
    /// For the steps that take a client no time.
    pub timeout: Duration,
    /// For training.
    pub deadline: Option<Duration>,
}

struct Ready {
    commitment: Option<Digest>,
    tags: Vec<Tag>,
}

impl Aggregator<'_> {
    /// `selected` are free clients, and `participation` gives what each alone is told.
    pub(super) fn sum(
        &mut self,
        task: Task,
        selected: &[ClientId],
        numbers: Arc<[u8]>,
        participation: impl Fn(ClientId) -> Participation,
    ) -> Result<Outcome, Error> {
        let (plan, clients) = (&self.config.plan, &mut self.clients);
        // The parts of a probe's total have masks of their own until all are in.
        let threshold = match plan.needs_all_clients() && !matches!(task, Task::Derivatives { .. })
        {
            true => plan.clients,
            false => plan.threshold(selected.len()),
        };
        let sum = Aggregation {
            serial: clients.begin(selected),
            task,
            selected: selected.to_vec(),
            public_keys: clients.public_keys(selected),
        };
        let work = |id| {
            Message::with(
                &Instruction::Work {
                    sum: sum.clone(),
                    participation: participation(id),
                },
                numbers.clone(),
            )
        };
        let too_few = |did| {
            Ok(Err(format!(
                "fewer than {threshold} of {} clients {did}",
                selected.len()
            )))
        };

        let mut sharers = Vec::new();
        if plan.secure {
            // The time that a large model takes to arrive is no sign of a fault.
            sharers = clients.request(selected, self.deadline, work, |_, answer| match answer {
                Answer::ShareBundle(parcels) if parcels.sealed.len() == selected.len() => {
                    Some(parcels)
                }
                _ => None,
            });
            if sharers.len() < threshold {
                return too_few("shared keys");
            }
        }
        let deliver = |id| {
            let parcels = sharers
                .iter()
                .map(|(from, parcels)| parcels.parcel(*from, place(selected, id)));
            Message::new(&Instruction::Deliver(parcels.collect()))
        };
        let instruction = |id| {
            if plan.secure { deliver(id) } else { work(id) }
        };
        let ready = clients.request(
            selected,
            self.deadline,
            instruction,
            |_, answer| match answer {
                Answer::Ready { commitment, tags }
                    if tags.len() == sharers.len() && commitment.is_some() == plan.ledger =>
                {
                    Some(Ready { commitment, tags })
                }
                _ => None,
            },
        );

        let words = sum.words(self.config);
        let Some((survivors, mut words)) =
            self.jobs.add(clients, &ids(&ready), words, threshold)?
        else {
            return too_few("sent a whole vector");
        };
        let ready: Vec<_> = ready
            .into_iter()
            .filter(|(id, _)| survivors.contains(id))
            .collect();
        if plan.secure {
            let context = sum.context(&self.setup_digest, &numbers);
            if let Err(why) = self.unmask(&mut words, &context, selected, &sharers, &ready) {
                return Ok(Err(why));
            }
        }
        if Metrics::split(&words).1.clients != survivors.len() as i32 {
            return Ok(Err(
                "the sum fails its check: a client sent a wrong vector or share".into(),
            ));
        }
        let commitments = ready
            .iter()
            .filter_map(|(_, ready)| ready.commitment)
            .collect();
        Ok(Ok(Aggregate {
            words,
            survivors,
            commitments,
        }))
    }

    fn unmask(
        &mut self,
        words: &mut [i32],
        context: &Digest,
        selected: &[ClientId],
        sharers: &[(ClientId, ShareBundle)],
        ready: &[(ClientId, Ready)],
    ) -> Result<(), String> {
        let (sharing, survivors, limit) = (ids(sharers), ids(ready), Some(self.timeout));
        let threshold = self.config.plan.threshold(selected.len());
        let too_few = || {
            format!(
                "fewer than {threshold} of {} clients stayed to unmask the sum",
                selected.len()
            )
        };
        let confirm = |id| {
            let tags = ready
                .iter()
                .map(|(from, ready)| (*from, ready.tags[place(&sharing, id)]));
            Message::new(&Instruction::Confirm(tags.collect()))
        };
        let confirmed =
            self.clients
                .request(&survivors, limit, confirm, |_, answer| match answer {
                    Answer::Tags(tags) if tags.len() == survivors.len() => Some(tags),
                    _ => None,
                });
        if confirmed.len() < threshold {
            return Err(too_few());
        }
        let reveal = |id| {
            let tags = confirmed
                .iter()
                .map(|(from, tags)| (*from, tags[place(&survivors, id)]));
            Message::new(&Instruction::Reveal(tags.collect()))
        };
        let revealed = self
            .clients
            .request(&ids(&confirmed), limit, reveal, |id, answer| match answer {
                Answer::Shares(shares) if shares.len() == sharers.len() => {
                    Some((place(selected, id), shares))
                }
                _ => None,
            });
        let revealed: Vec<_> = revealed.into_iter().map(|(_, shares)| shares).collect();
        let revealed = revealed.get(..threshold).ok_or_else(too_few)?;
        unmask(words, context, sharers, &survivors, revealed)
            .ok_or_else(|| "a client revealed a wrong share".into())
    }
}

fn ids<T>(answers: &[(ClientId, T)]) -> Vec<ClientId> {
    answers.iter().map(|(id, _)| *id).collect()
}

/// The place of a seat in a sorted list that has it.
fn place(ids: &[ClientId], id: ClientId) -> usize {
    ids.partition_point(|&other| other < id)
}
