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
        sum: &Aggregate,
        snapshot: Option<Strategy>,
    ) -> Result<(), String> {
        let Some(before) = snapshot else {
            return Ok(());
        };
        let participants = (sum.survivors.iter().copied()).zip(sum.commitments.iter().copied());
        let models = [&before, &self.strategy].map(|strategy| self.digest(strategy));
        let record = self.record(Some(round), models, participants.collect());
        let message = Message::new(&Instruction::Sign(record.clone()));
        self.collect_signatures(
            record,
            &sum.survivors,
            &message,
            Some(self.aggregator.timeout),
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
        let accept = |id, answer| match answer {
            Answer::Signature(signature) | Answer::Finished(Some(signature)) => {
                Some(signature).filter(|it| config.member(id).party.signed(&statement, it))
            }
            _ => None,
        };
        let signed = (self.aggregator.clients).request(ids, limit, |_| instruction.clone(), accept);
        let (count, all) = (signed.len(), ids.len());
        if count < record.quorum() {
            return Err(format!(
                "only {count} of {all} participants signed the record"
            ));
        }
        let of = |id: &ClientId| signed.iter().find(|it| it.0 == *id).map(|it| it.1);
        let signatures = ids.iter().map(of).collect();
        self.enter(&SignedRecord { record, signatures });
        Ok(())
    }

    fn enter(&mut self, signed: &SignedRecord) {
        if let Some(tail) = &mut self.progress.ledger {
            *tail = tail.next(signed, self.identity);
        }
    }
}
