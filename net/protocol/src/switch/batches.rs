//! Which peers get their replies in batches: those that keep reporting that batches arrive.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use super::Notice;
use super::turn::Turn;
use crate::wire::batch::{Arrival, BatchReport, Direction};
use crate::wire::control::Message;
use crate::{MAX_JOBS, MAX_RANKS, Peer, Time};

/// A report holds for this long. A rank that is in a call renews it every second.
const LEASE: Duration = Duration::from_secs(5);
const MAX_PEERS: usize = MAX_JOBS * MAX_RANKS;

/// A way out of the switch that can send batches.
pub trait BatchReplies {
    /// Sends `bytes` at once, to be cut every `segment`. Returns false if this host will not.
    fn send_batch(&mut self, to: Peer, bytes: &[u8], segment: usize) -> bool;

    /// Whether other replies to `to` may leave in batches.
    fn set_batching(&mut self, to: SocketAddrV4, on: bool);
}

/// Only peers that have shown a cookie, and the key if there is one.
#[derive(Default)]
pub(super) struct Batches(BTreeMap<SocketAddrV4, Standing>);

#[derive(Default)]
struct Standing {
    until: Time,
    /// The bytes that it has sent towards a trial.
    credit: usize,
    /// Whether its fallback has been logged.
    noticed: bool,
}

impl Batches {
    /// `len` is that of the report's datagram.
    pub fn handle(&mut self, turn: &mut Turn, from: Peer, report: &BatchReport, len: usize) {
        if let Some(reply) = self.answer(turn, from, report, len) {
            turn.send(from, &reply);
        }
    }

    fn answer(
        &mut self,
        turn: &mut Turn,
        from: Peer,
        report: &BatchReport,
        len: usize,
    ) -> Option<Message> {
        let (nonce, round, arrival) = (report.nonce, report.round, report.arrival);
        let ack = |offered| {
            Some(Message::BatchAck {
                nonce,
                round,
                offered,
            })
        };
        let Some(out) = turn.out.batches() else {
            return ack(false);
        };
        let (gate, peer) = (&turn.house.gate, from.remote);
        let cookie = gate.sign(("batches", peer, nonce));
        if report.cookie != cookie {
            return Some(Message::Retry {
                nonce,
                cookie,
                max_payload: turn.plane.limits().max_payload,
            });
        }
        let has_room = self.0.len() < MAX_PEERS || self.0.contains_key(&peer);
        if !has_room || !gate.admits(cookie, nonce, report.proof.as_ref()) {
            return ack(false);
        }
        let standing = self.0.entry(peer).or_default();
        standing.until = turn.now + LEASE;
        let Some(trial) = report.trial else {
            if arrival.is_broken() && !std::mem::replace(&mut standing.noticed, true) {
                let notice = Notice::BatchesEnded { peer, arrival };
                turn.house.notices.push(notice);
            }
            // A delayed report must not undo a fallback.
            out.set_batching(peer, arrival == Arrival::Cut && !standing.noticed);
            return ack(true);
        };
        if !trial.is_valid() {
            return ack(false);
        }
        standing.credit += len;
        standing.credit = standing
            .credit
            .checked_sub(trial.bytes() + trial.segment())?;
        let (batch, control) = trial.datagrams(Direction::FromSwitch, nonce, round);
        if !out.send_batch(from, &batch, trial.segment()) {
            out.set_batching(peer, false);
            return ack(false);
        }
        turn.out.send(from, &control, &[]);
        None
    }

    /// For a port that may have passed to another process.
    pub fn forget(&mut self, turn: &mut Turn, peer: SocketAddrV4) {
        if let (Some(_), Some(out)) = (self.0.remove(&peer), turn.out.batches()) {
            out.set_batching(peer, false);
        }
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        if let Some(out) = turn.out.batches() {
            self.0.retain(|&peer, standing| {
                let holds = turn.now < standing.until;
                if !holds {
                    out.set_batching(peer, false);
                }
                holds
            });
        }
    }
}
