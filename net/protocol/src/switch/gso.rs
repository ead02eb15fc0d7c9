//! Which peers get their replies in batches: those that keep reporting that batches arrive.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;
use std::time::Duration;

use super::Notice;
use super::context::Context;
use crate::wire::control::Message;
use crate::wire::gso::{Direction, GsoReport, GsoState};
use crate::{MAX_JOBS, MAX_RANKS, Peer, Time};

/// A report holds for this long. A rank that is in a call renews it every second.
const LEASE: Duration = Duration::from_secs(5);
const MAX_PEERS: usize = MAX_JOBS * MAX_RANKS;

/// Only peers that have shown a cookie, and the key if there is one.
#[derive(Default)]
pub(super) struct GsoPeers(BTreeMap<SocketAddrV4, GsoPeer>);

#[derive(Default)]
struct GsoPeer {
    until: Time,
    /// The bytes that it has sent towards a probe.
    credit: usize,
    /// Whether its fallback has been logged.
    noticed: bool,
}

impl GsoPeers {
    /// `len` is that of the report's datagram.
    pub fn handle(&mut self, cx: &mut Context, from: Peer, report: &GsoReport, len: usize) {
        if let Some(reply) = self.answer(cx, from, report, len) {
            cx.send(from, &reply);
        }
    }

    fn answer(
        &mut self,
        cx: &mut Context,
        from: Peer,
        report: &GsoReport,
        len: usize,
    ) -> Option<Message> {
        let (nonce, round, state) = (report.nonce, report.round, report.state);
        let ack = |offered| {
            Some(Message::GsoAck {
                nonce,
                round,
                offered,
            })
        };
        let Some(out) = cx.out.batches() else {
            return ack(false);
        };
        let (auth, peer) = (&cx.state.auth, from.remote);
        let cookie = auth.sign(("batches", peer, nonce));
        if report.cookie != cookie {
            return Some(Message::Retry {
                nonce,
                cookie,
                max_payload: cx.plane.limits().max_payload,
            });
        }
        let has_room = self.0.len() < MAX_PEERS || self.0.contains_key(&peer);
        if !has_room || !auth.admits(cookie, nonce, report.proof.as_ref()) {
            return ack(false);
        }
        let entry = self.0.entry(peer).or_default();
        entry.until = cx.now + LEASE;
        let Some(probe) = report.probe else {
            if state.is_broken() && !std::mem::replace(&mut entry.noticed, true) {
                let notice = Notice::GsoEnded { peer, state };
                cx.state.notices.push(notice);
            }
            // A delayed report must not undo a fallback.
            out.set_batching(peer, state == GsoState::Segmented && !entry.noticed);
            return ack(true);
        };
        if !probe.is_valid() {
            return ack(false);
        }
        entry.credit += len;
        entry.credit = entry.credit.checked_sub(probe.bytes() + probe.segment())?;
        let (batch, control) = probe.datagrams(Direction::FromSwitch, nonce, round);
        if !out.send_batch(from, &batch, probe.segment()) {
            out.set_batching(peer, false);
            return ack(false);
        }
        cx.out.send(from, &control, &[]);
        None
    }

    /// For a port that may have passed to another process.
    pub fn forget(&mut self, cx: &mut Context, peer: SocketAddrV4) {
        if let (Some(_), Some(out)) = (self.0.remove(&peer), cx.out.batches()) {
            out.set_batching(peer, false);
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if let Some(out) = cx.out.batches() {
            self.0.retain(|&peer, entry| {
                let holds = cx.now < entry.until;
                if !holds {
                    out.set_batching(peer, false);
                }
                holds
            });
        }
    }
}
