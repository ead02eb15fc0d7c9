//! Having a round's record signed, and entering it in the ledger.

use std::time::Duration;

use super::method::Method;
use super::rounds::Run;
use super::summing::Total;
use crate::bytes::Digest;
use crate::charter::Seat;
use crate::ledger::{Participant, Record, Signed};
use crate::message::{Answer, Order};
use crate::net::Packet;

impl Run<'_, '_> {
    /// The state that a round began with, if a ledger will need it.
    pub(super) fn snapshot(&self) -> Option<Method> {
        self.charter.plan.ledger.then(|| self.method.clone())
    }

    /// With a ledger, has the survivors sign the round, and enters it. If too few do, the state is
    /// the snapshot again.
    pub(super) fn endorse(
        &mut self,
        round: u32,
        total: &Total,
        snapshot: Option<Method>,
    ) -> Result<(), String> {
        let Some(before) = snapshot else {
            return Ok(());
        };
        let participants = (total.survivors.iter().copied()).zip(total.commitments.iter().copied());
        let models = [&before, &self.method].map(|method| self.digest(method));
        let record = self.record(Some(round), models, participants.collect());
        let (order, limit) = (Order::Sign(record.clone()), Some(self.summing.timeout));
        self.collect_signatures(record, &total.survivors, &Packet::new(&order), limit)
            .inspect_err(|_| self.method = before)
    }

    /// With a ledger, enters that a round was aborted.
    pub(super) fn enter_aborted(&mut self, round: u32) {
        if self.charter.plan.ledger {
            self.enter(&Signed {
                record: self.record(Some(round), [self.digest(&self.method); 2], Vec::new()),
                signatures: Vec::new(),
            });
        }
    }

    fn digest(&self, method: &Method) -> Digest {
        self.charter.digest(&method.trial(&self.scaling))
    }

    /// # Panics
    /// If there is no ledger.
    pub(super) fn record(
        &self,
        round: Option<u32>,
        [start, model]: [Digest; 2],
        participants: Vec<(Seat, Digest)>,
    ) -> Record {
        let participant = |(seat, commitment)| Participant {
            name: self.charter.name(seat).into(),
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
        seats: &[Seat],
        order: &Packet,
        limit: Option<Duration>,
    ) -> Result<(), String> {
        let (statement, charter) = (record.statement(&self.summing.federation), self.charter);
        let signed = self.summing.table.ask(
            seats,
            limit,
            |_| order.clone(),
            |seat, answer| match answer {
                Answer::Signature(signature) | Answer::Finished(Some(signature)) => charter
                    .member(seat)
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
                seats.len()
            ));
        }
        let of = |seat| {
            signed
                .iter()
                .find(|(signer, _)| signer == seat)
                .map(|(_, signature)| *signature)
        };
        self.enter(&Signed {
            record,
            signatures: seats.iter().map(of).collect(),
        });
        Ok(())
    }

    fn enter(&mut self, signed: &Signed) {
        self.progress.ledger = self
            .progress
            .ledger
            .as_ref()
            .map(|mark| mark.next(signed, self.identity));
    }
}
