//! Having a round's record signed, and entering it in the ledger.

use std::time::Duration;

use super::aggregator::Aggregate;
use super::run::Run;
use super::strategy::Strategy;
use crate::bytes::Digest;
use crate::config::ClientId;
use crate::ledger::{Participant, Record, SignedRecord, point_digest};
use crate::net::Message;
use crate::protocol::{Answer, Instruction};

impl Run<'_, '_> {
    /// The state that a round began with, if a ledger will need it.
    pub(super) fn snapshot(&self) -> Option<Strategy> {
        self.config.plan.ledger.then(|| self.strategy.clone())
    }

    /// With a ledger, has the survivors sign the round, and enters it. If too few do, the state is
    /// the snapshot again.
    pub(super) fn sign_round(
        &mut self,
        round: u32,
        aggregate: &Aggregate,
        snapshot: Option<Strategy>,
    ) -> Result<(), String> {
        let Some(before) = snapshot else {
            return Ok(());
        };
        let participants =
            (aggregate.survivors.iter().copied()).zip(aggregate.commitments.iter().copied());
        let models = [&before, &self.strategy].map(|strategy| self.digest(strategy));
        let record = self.record(Some(round), models, participants.collect());
        let (instruction, limit) = (
            Instruction::Sign(record.clone()),
            Some(self.aggregator.timeout),
        );
        self.collect_signatures(
            record,
            &aggregate.survivors,
            &Message::new(&instruction),
            limit,
        )
        .inspect_err(|_| self.strategy = before)
    }

    /// With a ledger, enters that a round was aborted.
    pub(super) fn enter_aborted(&mut self, round: u32) {
        if self.config.plan.ledger {
            self.enter(&SignedRecord {
                record: self.record(Some(round), [self.digest(&self.strategy); 2], Vec::new()),
                signatures: Vec::new(),
            });
        }
    }

    fn digest(&self, strategy: &Strategy) -> Digest {
        point_digest(self.config, &strategy.trial(&self.scaling))
    }

    /// # Panics
    /// If there is no ledger.
    pub(super) fn record(
        &self,
        round: Option<u32>,
        [start, model]: [Digest; 2],
        participants: Vec<(ClientId, Digest)>,
    ) -> Record {
        let participant = |(id, commitment)| Participant {
            name: self.config.name(id).into(),
            commitment,
        };
        let last = self.progress.ledger.as_ref();
        Record {
            round,
            previous: last.expect("the plan has a ledger").digest(),
            start,
            model,
            participants: participants.into_iter().map(participant).collect(),
        }
    }

    pub(super) fn collect_signatures(
        &mut self,
        record: Record,
        ids: &[ClientId],
        instruction: &Message,
        limit: Option<Duration>,
    ) -> Result<(), String> {
        let (statement, config) = (record.statement(&self.aggregator.federation), self.config);
        let signed = self.aggregator.clients.request(
            ids,
            limit,
            |_| instruction.clone(),
            |id, answer| match answer {
                Answer::Signature(signature) | Answer::Finished(Some(signature)) => config
                    .member(id)
                    .party
                    .signed(&statement, &signature)
                    .then_some(signature),
                _ => None,
            },
        );
        if signed.len() < record.quorum() {
            return Err(format!(
                "only {} of {} participants signed the record",
                signed.len(),
                ids.len()
            ));
        }
        let of = |id| {
            signed
                .iter()
                .find(|(signer, _)| signer == id)
                .map(|(_, signature)| *signature)
        };
        self.enter(&SignedRecord {
            record,
            signatures: ids.iter().map(of).collect(),
        });
        Ok(())
    }

    fn enter(&mut self, signed: &SignedRecord) {
        self.progress.ledger = self
            .progress
            .ledger
            .as_ref()
            .map(|tail| tail.next(signed, self.identity));
    }
}
