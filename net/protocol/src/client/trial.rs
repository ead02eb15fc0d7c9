//! Judging the batches in one direction, by rounds of trials.

use std::time::Duration;

use crate::Time;
use crate::wire::batch::{Arrival, Trial};
use crate::wire::data::Header;
use crate::wire::frame::IP_UDP_LEN;

/// After this many misses in a row batches pause, so that the job does not wait for the verdict.
const DOUBT: u8 = 2;
/// After this many they end. A path that loses a fifth of its packets each way does that to fewer
/// than one check in ten million.
const PROOF: u8 = 16;
/// The time between rounds. It doubles while not even the control comes.
const FIRST_WAIT: Duration = Duration::from_millis(10);
const LAST_WAIT: Duration = Duration::from_secs(1);

/// What to send, with the number of the round.
pub(super) enum Step {
    Trial(Trial, u32),
    /// The latest trial may still be queued, and more would choke a slow link.
    Ping(u32),
}

pub(super) struct Judge {
    arrival: Arrival,
    /// An end will not send batches, so there is nothing to judge.
    closed: bool,
    round: u32,
    check: Option<Check>,
}

/// Rounds of one trial, until it arrives or has been missed too often.
struct Check {
    trial: Trial,
    /// The first datagram that ends beyond the MTU, or else the last.
    telling: u16,
    first_round: u32,
    /// The latest round whose control has come.
    controlled: u32,
    /// Whether nothing that was sent behind the latest trial has come back.
    is_in_flight: bool,
    misses: u8,
    due: Time,
    wait: Duration,
}

impl Judge {
    pub fn new() -> Judge {
        Judge {
            arrival: Arrival::Unproven,
            closed: false,
            round: 0,
            check: None,
        }
    }

    pub fn arrival(&self) -> Arrival {
        match &self.check {
            Some(check) if check.misses >= DOUBT => Arrival::Unproven,
            _ => self.arrival,
        }
    }

    pub fn is_checking(&self) -> bool {
        self.check.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn close(&mut self) {
        (self.arrival, self.closed, self.check) = (Arrival::Unproven, true, None);
    }

    /// Withdraws the verdict that batches arrive, as it was reached on too easy a trial.
    pub fn reopen(&mut self) {
        self.arrival = Arrival::Unproven;
    }

    /// Starts a check, unless one is under way or batches have ended.
    pub fn check(&mut self, trial: Trial, mtu: usize) {
        if self.closed || self.arrival.is_broken() {
            return;
        }
        let within_mtu = mtu.saturating_sub(IP_UDP_LEN) / trial.segment();
        self.check.get_or_insert(Check {
            trial,
            telling: within_mtu.clamp(1, usize::from(trial.count) - 1) as u16,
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

    pub fn poll(&mut self, now: Time) -> Option<Step> {
        let check = self.check.as_mut().filter(|check| check.due <= now)?;
        check.due = now + check.wait;
        check.wait = LAST_WAIT.min(2 * check.wait);
        if std::mem::replace(&mut check.is_in_flight, true) {
            return Some(Step::Ping(self.round));
        }
        self.round += 1;
        Some(Step::Trial(check.trial, self.round))
    }

    /// Takes a datagram of a trial. Returns the verdict, if it brings one.
    pub fn handle(&mut self, now: Time, header: Header, payload: &[u8]) -> Option<Arrival> {
        let check = self.check.as_mut()?;
        let rounds = check.first_round..=self.round;
        let round = u32::try_from(header.detail)
            .ok()
            .filter(|round| rounds.contains(round))?;
        if round == self.round && [Trial::CONTROL, Trial::PING].contains(&header.rank) {
            let was_in_flight = std::mem::take(&mut check.is_in_flight);
            if was_in_flight && header.rank == Trial::PING {
                check.due = now;
            }
        }
        if header.rank == Trial::PING {
            return None;
        }
        let bytes = check.trial.bytes() as u16;
        self.arrival = if payload.len() > check.trial.payload.into() {
            Arrival::Uncut { bytes }
        } else if header.rank != Trial::CONTROL {
            let whole = payload.len() == usize::from(check.trial.payload);
            (whole && header.rank.0 >= check.telling).then_some(Arrival::Cut)?
        } else {
            // A control that has overtaken its batch costs one miss, which the batch then undoes.
            check.misses += u8::from(round > check.controlled);
            check.controlled = check.controlled.max(round);
            // While batches go on, a fast path loses thousands of packets in one wait.
            let is_urgent = self.arrival == Arrival::Cut && check.misses < DOUBT;
            let next = if is_urgent { now } else { now + FIRST_WAIT };
            (check.due, check.wait) = (check.due.min(next), FIRST_WAIT);
            let trials = check.misses;
            (trials == PROOF).then_some(Arrival::Lost { bytes, trials })?
        };
        self.check = None;
        Some(self.arrival)
    }
}
