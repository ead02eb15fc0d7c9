//! One sum, from instructing the clients to taking off the masks.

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

/// The result of a sum.
pub(super) struct Aggregate {
    /// They end with the metrics.
    pub words: Vec<i32>,
    pub metrics: Metrics,
    /// Exactly those whose vectors it holds.
    pub survivors: Vec<ClientId>,
    /// Their part of the weight of those selected.
    pub share: f64,
    /// One for each of them, if there is a ledger.
    pub commitments: Vec<Digest>,
}

impl Aggregate {
    /// The words before the metrics.
    pub(super) fn payload(&self) -> &[i32] {
        Metrics::split(&self.words).0
    }
}

/// The sum, or why it was aborted.
pub(super) type Outcome = Result<Aggregate, String>;

/// Those whose vectors a sum may have revealed, which counts against their privacy budget.
pub(super) fn exposed<'a>(outcome: &'a Outcome, selected: &'a [ClientId]) -> &'a [ClientId] {
    outcome.as_ref().map_or(selected, |it| &it.survivors)
}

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
    #[cfg(test)]
    pub tap: Option<crate::tests::Tap>,
}

struct Ready {
    commitment: Option<Digest>,
    tags: Vec<Tag>,
}

impl Aggregator<'_> {
    /// A sum in which no client is told anything of its own.
    pub(super) fn sum(
        &mut self,
        task: Task,
        ids: &[ClientId],
        numbers: &[u8],
    ) -> Result<Outcome, Error> {
        self.sum_with(task, ids, numbers.into(), |_| Participation::default())
    }

    /// `selected` are available clients, and `participation` gives what each alone is told.
    pub(super) fn sum_with(
        &mut self,
        task: Task,
        selected: &[ClientId],
        numbers: Arc<[u8]>,
        participation: impl Fn(ClientId) -> Participation,
    ) -> Result<Outcome, Error> {
        let (plan, clients, count) = (&self.config.plan, &mut self.clients, selected.len());
        // The parts of a cohort's total have masks of their own until all are in.
        let is_part = matches!(task, Task::Derivatives { .. });
        let threshold = match plan.needs_all_clients() && !is_part {
            true => plan.clients,
            false => plan.threshold(count),
        };
        let sum = Aggregation {
            serial: clients.begin(selected),
            task,
            selected: selected.to_vec(),
            public_keys: clients.public_keys(selected),
        };
        let work = |id| {
            let (sum, participation) = (sum.clone(), participation(id));
            Message::with(&Instruction::Work { sum, participation }, numbers.clone())
        };
        let too_few = |did| Err(format!("fewer than {threshold} of {count} clients {did}"));

        let mut sharers = Vec::new();
        if plan.secure {
            // The time that a large model takes to arrive is no sign of a fault.
            sharers = clients.request(selected, self.deadline, work, |_, answer| match answer {
                Answer::ShareBundle(bundle) if bundle.sealed.len() == count => Some(bundle),
                _ => None,
            });
            if sharers.len() < threshold {
                return Ok(too_few("shared keys"));
            }
        }
        let deliver = |id| {
            let shares = (sharers.iter()).map(|(from, it)| it.share(*from, place(selected, id)));
            Message::new(&Instruction::Deliver(shares.collect()))
        };
        let next = |id| if plan.secure { deliver(id) } else { work(id) };
        let mut ready = clients.request(selected, self.deadline, next, |_, answer| match answer {
            Answer::Ready { commitment, tags }
                if tags.len() == sharers.len() && commitment.is_some() == plan.ledger =>
            {
                Some(Ready { commitment, tags })
            }
            _ => None,
        });

        let length = sum.vector_len(self.config);
        let added = self.jobs.add(clients, &ids(&ready), length, threshold)?;
        let Some((survivors, mut words)) = added else {
            return Ok(too_few("sent a whole vector"));
        };
        ready.retain(|(id, _)| survivors.contains(id));
        if plan.secure {
            let context = sum.context(&self.setup_digest, &numbers);
            if let Err(why) = self.unmask(&mut words, &context, selected, &sharers, &ready) {
                return Ok(Err(why));
            }
        }
        let metrics = Metrics::split(&words).1;
        if metrics.clients != survivors.len() as i32 {
            let why = "the sum fails its check: a client sent a wrong vector or share";
            return Ok(Err(why.into()));
        }
        Ok(Ok(Aggregate {
            words,
            metrics,
            share: self.config.share(&survivors, selected),
            survivors,
            commitments: ready.iter().filter_map(|(_, it)| it.commitment).collect(),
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
        let (clients, count) = (&mut self.clients, selected.len());
        let threshold = self.config.plan.threshold(count);
        let too_few =
            || format!("fewer than {threshold} of {count} clients stayed to unmask the sum");
        let confirm = |id| {
            let tags = (ready.iter()).map(|(from, it)| (*from, it.tags[place(&sharing, id)]));
            Message::new(&Instruction::Confirm(tags.collect()))
        };
        let confirmed = clients.request(&survivors, limit, confirm, |_, answer| match answer {
            Answer::Tags(tags) if tags.len() == survivors.len() => Some(tags),
            _ => None,
        });
        if confirmed.len() < threshold {
            return Err(too_few());
        }
        let reveal = |id| {
            let tags = (confirmed.iter()).map(|(from, tags)| (*from, tags[place(&survivors, id)]));
            Message::new(&Instruction::Reveal(tags.collect()))
        };
        let revealed = clients.request(&ids(&confirmed), limit, reveal, |_, answer| match answer {
            Answer::Shares(shares) if shares.len() == sharers.len() => Some(shares),
            _ => None,
        });
        let placed = |(id, shares)| (place(selected, id), shares);
        let revealed = Vec::from_iter(revealed.into_iter().map(placed));
        let revealed = revealed.get(..threshold).ok_or_else(too_few)?;
        unmask(words, context, sharers, &survivors, revealed)
            .ok_or_else(|| "a client revealed a wrong share".into())
    }
}

fn ids<T>(answers: &[(ClientId, T)]) -> Vec<ClientId> {
    answers.iter().map(|(id, _)| *id).collect()
}

/// The place of a client in a sorted list that has it.
fn place(ids: &[ClientId], id: ClientId) -> usize {
    ids.partition_point(|&other| other < id)
}
