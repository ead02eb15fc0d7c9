//! A leaf's knowledge of the switch above it: whether it answers, by which next hop, and what fits.

use std::time::Duration;

use super::Notice;
use super::context::Context;
use crate::client::MtuDiscovery;
use crate::wire::VERSION;
use crate::wire::data::Header;
use crate::wire::version::{self, OtherVersion};
use crate::{Nonce, Peer, Time};

const PROBE_INTERVAL: Duration = Duration::from_millis(60);
/// A leaf with no job probes afresh this often, as the path or the switch may have changed.
const RECHECK: Duration = Duration::from_secs(1);
/// The switch counts as silent after this many rounds of probes without an echo: about 3 s.
const SILENT_ROUNDS: u32 = 45;
/// It is asked for its version after each run of this many.
const INQUIRY_ROUNDS: u32 = 8;
/// After this many in a row, the switch of another version counts as gone.
const LOST_INQUIRIES: u32 = 2;

pub(super) struct Upstream {
    pub peer: Peer,
    /// As its last reply had it.
    last_peer: Peer,
    nonce: Nonce,
    mtud: Option<MtuDiscovery>,
    next_probe: Time,
    unanswered: u32,
    answers: bool,
    payload: u16,
    /// From the last answer to an inquiry, and from the last two if they agree.
    last_version: Option<u8>,
    other_version: Option<u8>,
    /// The inquiries since that answer.
    inquiries: u32,
}

impl Upstream {
    pub fn new(now: Time, peer: Peer, nonce: Nonce) -> Upstream {
        Upstream {
            peer,
            last_peer: peer,
            nonce,
            mtud: None,
            next_probe: now,
            unanswered: 0,
            answers: false,
            payload: 0,
            last_version: None,
            other_version: None,
            inquiries: 0,
        }
    }

    pub fn answers(&self) -> bool {
        self.answers
    }

    /// Its version, if that is why it does not answer.
    pub fn other_version(&self) -> Option<u8> {
        self.other_version
    }

    /// The largest payload that the path carried when it last answered.
    pub fn payload(&self) -> u16 {
        self.payload
    }

    /// No checksum of ours covers a next hop, so one replaces another only when it comes twice in a row.
    pub fn learn(&mut self, from: Peer) {
        let is_confirmed = std::mem::replace(&mut self.last_peer, from) == from;
        if is_confirmed || self.peer.next_hop.is_none() {
            self.peer = from;
        }
    }

    /// Returns whether it answered our probe or our inquiry.
    pub fn handle_reply(&mut self, cx: &mut Context, from: Peer, datagram: &[u8]) -> bool {
        if let Some(version) = version::parse_answer(self.nonce, datagram) {
            self.inquiries = 0;
            if self.last_version.replace(version) == Some(version) {
                self.other_version = Some(version);
                cx.state.note_version(cx.now, from, OtherVersion(version));
            }
            return true;
        }
        let Some((header, payload)) = Header::parse(datagram) else {
            return datagram == version::answer(self.nonce, VERSION);
        };
        let mtud = self
            .mtud
            .as_mut()
            .filter(|_| from.remote == self.peer.remote);
        let ours = mtud.is_some_and(|mtud| mtud.handle(cx.now, header, payload));
        if ours {
            self.learn(from);
            self.unanswered = 0;
            (self.last_version, self.other_version) = (None, None);
            self.adopt(cx);
        }
        ours
    }

    /// Takes MTU discovery's result. Returns whether it has one.
    fn adopt(&mut self, cx: &mut Context) -> bool {
        let payload = self.mtud.as_ref().map_or(0, MtuDiscovery::payload);
        if payload != 0 && (!self.answers || payload != self.payload) {
            (self.answers, self.payload) = (true, payload);
            cx.state.notices.push(Notice::UpstreamAnswers { payload });
        }
        payload != 0
    }

    /// While the leaf is `busy` its jobs try the path, and it is left alone.
    pub fn tick(&mut self, cx: &mut Context, busy: bool, out: &mut Vec<Vec<u8>>) {
        let found = self.adopt(cx);
        if cx.now < self.next_probe || (busy && found) {
            return;
        }
        if found {
            self.mtud = None;
            self.next_probe = cx.now + RECHECK;
            return;
        }
        self.next_probe = cx.now + PROBE_INTERVAL;
        let ceiling = cx.plane.limits().max_payload;
        self.mtud
            .get_or_insert_with(|| MtuDiscovery::new(self.nonce, ceiling))
            .poll(cx.now, out);
        self.unanswered = self.unanswered.saturating_add(1);
        if self.unanswered == SILENT_ROUNDS {
            // Its MAC address may have changed, which only asking the network again will show.
            (self.answers, self.peer.next_hop) = (false, None);
            cx.state.notices.push(Notice::UpstreamSilent);
        }
        if self.unanswered.is_multiple_of(INQUIRY_ROUNDS) {
            if self.inquiries == LOST_INQUIRIES {
                (self.last_version, self.other_version) = (None, None);
            }
            self.inquiries = self.inquiries.saturating_add(1);
            out.push(version::inquiry(self.nonce));
        }
    }
}
