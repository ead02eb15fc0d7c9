//! Having a round's record signed, and entering it in the ledger.

use std::time::Duration;

use super::rounds::Run;
use super::summing::Total;
use crate::bytes::Digest;
use crate::charter::Seat;
use crate::learning::Global;
use crate::ledger::{Participant, Record, Signed, model_digest};
use crate::message::{Answer, Order};
use crate::net::Packet;

impl Run<'_, '_> {
    /// With a ledger, has the survivors sign the round, and enters it.
    pub(super) fn endorse(
        &mut self,
        round: u32,
        total: &Total,
        next: &Global,
    ) -> Result<(), String> {
        let participants = total
            .survivors
            .iter()
            .copied()
            .zip(total.commitments.iter().copied());
        let Some(record) = self.record(Some(round), next, participants.collect()) else {
            return Ok(());
        };
        let order = Packet::new(&Order::Sign(record.clone()));
        self.collect_signatures(record, &total.survivors, &order, Some(self.summing.timeout))
    }

    pub(super) fn record(
        &self,
        round: Option<u32>,
        next: &Global,
        participants: Vec<(Seat, Digest)>,
    ) -> Option<Record> {
        let participant = |(seat, commitment)| Participant {
            name: self.charter.member(seat).party.name.clone(),
            commitment,
        };
        Some(Record {
            round,
            previous: self.progress.ledger.as_ref()?.digest(),
            start: digest_of(&self.global),
            model: digest_of(next),
            participants: participants.into_iter().map(participant).collect(),
        })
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

    pub(super) fn enter(&mut self, signed: &Signed) {
        self.progress.ledger = self
            .progress
            .ledger
            .as_ref()
            .map(|mark| mark.next(signed, self.identity));
    }
}

pub(super) fn digest_of(global: &Global) -> Digest {
    model_digest(&global.frame.coefficients(&global.model))
}
