//! A leaf's knowledge of the switch above it: whether it answers, by which link, and what fits.

use std::time::Duration;

use super::Notice;
use super::turn::Turn;
use crate::client::Prober;
use crate::wire::data::Header;
use crate::{Nonce, Peer, Time};

const PROBE_INTERVAL: Duration = Duration::from_millis(60);
/// A leaf with no job probes afresh this often, as the path or the switch may have changed.
const RECHECK: Duration = Duration::from_secs(1);
/// The switch counts as silent after this many rounds of probes without an echo: about 3 s.
const SILENT_ROUNDS: u32 = 45;

pub(super) struct Upstream {
    pub peer: Peer,
    nonce: Nonce,
    prober: Option<Prober>,
    next_probe: Time,
    unanswered: u32,
    answers: bool,
    payload: u16,
}

impl Upstream {
    pub fn new(now: Time, peer: Peer, nonce: Nonce) -> Upstream {
        Upstream {
            peer,
            nonce,
            prober: None,
            next_probe: now,
            unanswered: 0,
            answers: false,
            payload: 0,
        }
    }

    pub fn answers(&self) -> bool {
        self.answers
    }

    /// The largest payload that the path carried when it last answered.
    pub fn payload(&self) -> u16 {
        self.payload
    }

    /// Returns whether it was an echo of our probe.
    pub fn handle_echo(
        &mut self,
        turn: &mut Turn,
        from: Peer,
        header: Header,
        payload: &[u8],
    ) -> bool {
        let prober = self
            .prober
            .as_mut()
            .filter(|_| from.remote == self.peer.remote);
        let ours = prober.is_some_and(|prober| prober.handle(turn.now, header, payload));
        if ours {
            (self.peer, self.unanswered) = (from, 0);
            self.adopt(turn);
        }
        ours
    }

    /// Takes the prober's finding. Returns whether it has one.
    fn adopt(&mut self, turn: &mut Turn) -> bool {
        let payload = self.prober.as_ref().map_or(0, Prober::payload);
        if payload != 0 && (!self.answers || payload != self.payload) {
            (self.answers, self.payload) = (true, payload);
            turn.house.notices.push(Notice::UpstreamAnswers { payload });
        }
        payload != 0
    }

    /// While the leaf is `busy` its jobs try the path, and it is left alone.
    pub fn tick(&mut self, turn: &mut Turn, busy: bool, out: &mut Vec<Vec<u8>>) {
        let found = self.adopt(turn);
        if turn.now < self.next_probe || (busy && found) {
            return;
        }
        if found {
            self.prober = None;
            self.next_probe = turn.now + RECHECK;
            return;
        }
        self.next_probe = turn.now + PROBE_INTERVAL;
        let ceiling = turn.plane.limits().max_payload;
        self.prober
            .get_or_insert_with(|| Prober::new(self.nonce, ceiling))
            .poll(turn.now, out);
        self.unanswered = self.unanswered.saturating_add(1);
        if self.unanswered == SILENT_ROUNDS {
            // Its MAC address may have changed, which only asking the network again will show.
            (self.answers, self.peer.link) = (false, None);
            turn.house.notices.push(Notice::UpstreamSilent);
        }
    }
}
