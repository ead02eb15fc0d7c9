//! Testing the batches in one direction, by rounds of probes.

use std::time::Duration;

use crate::Time;
use crate::wire::data::Header;
use crate::wire::frame::IP_UDP_LEN;
use crate::wire::gso::{GsoProbe, GsoState};

/// After this many misses in a row batches pause, so that the job does not wait for the verdict.
const PAUSE_AFTER: u8 = 2;
/// After this many they end. A path that loses a fifth of its packets each way does that to fewer
/// than one check in ten million.
const DISABLE_AFTER: u8 = 16;
/// The time between rounds. It doubles while not even the control comes.
const FIRST_WAIT: Duration = Duration::from_millis(10);
const LAST_WAIT: Duration = Duration::from_secs(1);

/// What to send, with the number of the round.
pub(super) enum Transmit {
    Probe(GsoProbe, u32),
    /// The latest probe may still be queued, and more would choke a slow link.
    Ping(u32),
}

pub(super) struct GsoProber {
    state: GsoState,
    /// An end will not send batches, so there is nothing to test.
    closed: bool,
    round: u32,
    check: Option<Check>,
}

/// Rounds of one probe, until it arrives or has been missed too often.
struct Check {
    probe: GsoProbe,
    /// The first datagram that ends beyond the MTU, or else the last.
    decisive: u16,
    first_round: u32,
    /// The latest round whose control has come.
    controlled: u32,
    /// Whether nothing that was sent behind the latest probe has come back.
    is_in_flight: bool,
    misses: u8,
    due: Time,
    wait: Duration,
}

impl GsoProber {
    pub fn new() -> GsoProber {
        GsoProber {
            state: GsoState::Unproven,
            closed: false,
            round: 0,
            check: None,
        }
    }

    pub fn state(&self) -> GsoState {
        match &self.check {
            Some(check) if check.misses >= PAUSE_AFTER => GsoState::Unproven,
            _ => self.state,
        }
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn close(&mut self) {
        (self.state, self.closed, self.check) = (GsoState::Unproven, true, None);
    }

    /// Withdraws the verdict that batches arrive, as it was reached on too easy a probe.
    pub fn reopen(&mut self) {
        self.state = GsoState::Unproven;
    }

    /// Starts a check, unless one is under way or batches have ended.
    pub fn check(&mut self, probe: GsoProbe, mtu: usize) {
        if self.closed || self.state.is_broken() {
            return;
        }
        let within_mtu = mtu.saturating_sub(IP_UDP_LEN) / probe.segment();
        self.check.get_or_insert(Check {
            probe,
            decisive: within_mtu.clamp(1, usize::from(probe.count) - 1) as u16,
            first_round: self.round + 1,
            controlled: self.round,
            is_in_flight: false,
            misses: 0,
            due: Time::ZERO,
            wait: FIRST_WAIT,
        });
    }

    pub fn deadline(&self) -> Time {
        self.check.as_ref().map_or(Time::MAX, |check| check.due)
    }

    pub fn poll(&mut self, now: Time) -> Option<Transmit> {
        let check = self.check.as_mut().filter(|check| check.due <= now)?;
        check.due = now + check.wait;
        check.wait = LAST_WAIT.min(2 * check.wait);
        if std::mem::replace(&mut check.is_in_flight, true) {
            return Some(Transmit::Ping(self.round));
        }
        self.round += 1;
        Some(Transmit::Probe(check.probe, self.round))
    }

    /// Takes a datagram of a probe. Returns the verdict, if it brings one.
    pub fn handle(&mut self, now: Time, header: Header, payload: &[u8]) -> Option<GsoState> {
        let check = self.check.as_mut()?;
        let rounds = check.first_round..=self.round;
        let round = u32::try_from(header.detail)
            .ok()
            .filter(|round| rounds.contains(round))?;
        if round == self.round && [GsoProbe::CONTROL, GsoProbe::PING].contains(&header.rank) {
            let was_in_flight = std::mem::take(&mut check.is_in_flight);
            if was_in_flight && header.rank == GsoProbe::PING {
                check.due = now;
            }
        }
        if header.rank == GsoProbe::PING {
            return None;
        }
        let bytes = check.probe.bytes() as u16;
        self.state = if payload.len() > check.probe.payload.into() {
            GsoState::Unsegmented { bytes }
        } else if header.rank != GsoProbe::CONTROL {
            let whole = payload.len() == usize::from(check.probe.payload);
            (whole && header.rank.0 >= check.decisive).then_some(GsoState::Segmented)?
        } else {
            // A control that has overtaken its batch costs one miss, which the batch then undoes.
            check.misses += u8::from(round > check.controlled);
            check.controlled = check.controlled.max(round);
            // While batches go on, a fast path loses thousands of packets in one wait.
            let is_urgent = self.state == GsoState::Segmented && check.misses < PAUSE_AFTER;
            let next = if is_urgent { now } else { now + FIRST_WAIT };
            (check.due, check.wait) = (check.due.min(next), FIRST_WAIT);
            let probes = check.misses;
            (probes == DISABLE_AFTER).then_some(GsoState::Lost { bytes, probes })?
        };
        self.check = None;
        Some(self.state)
    }
}
