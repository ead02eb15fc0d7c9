//! Deciding whether a port and its switch send each other batches.
//!
//! Each direction is tried by itself when the port first joins, and again whenever losses pile up.
//! Loss alone never ends batches: only trials that go missing while their controls arrive.

use std::fmt;
use std::time::Duration;

use super::BatchOutbox;
use super::trial::{Judge, Step};
use crate::wire::PAYLOAD_UNIT;
use crate::wire::batch::{Arrival, BatchReport, Direction, Trial};
use crate::wire::control::Message;
use crate::wire::data::{Header, Kind};
use crate::{Key, Nonce, Shape, Time};

/// The first trial. On a virtual link nobody may cut a batch, and a switch that reads frames
/// echoes this one whole, where it would count a longer one as damage.
const SHORT: Trial = Trial {
    payload: PAYLOAD_UNIT as u16,
    count: 2,
};
/// A report is repeated until it is acknowledged, after this time and then after twice as long.
const REPEAT: Duration = Duration::from_millis(100);
/// But at least this often, and so too while batches are wanted, since the switch forgets.
const RENEWAL: Duration = Duration::from_secs(1);
/// The losses that start a check. They double with each, so that trials add little to a path
/// that is merely lossy.
const FIRST_SUSPICION: u32 = 8;
const LAST_SUSPICION: u32 = 512;
/// The rest between two such checks, which doubles too. Trials must not add to the overload that
/// brings them about.
const FIRST_REST: Duration = Duration::from_secs(1);
const LAST_REST: Duration = Duration::from_secs(8);

/// The end of batches in one direction, and the evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fallback {
    pub direction: Direction,
    pub arrival: Arrival,
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let way = match self.direction {
            Direction::ToSwitch => "to",
            Direction::FromSwitch => "from",
        };
        write!(f, "datagrams {way} the switch go singly: {}", self.arrival)
    }
}

pub struct Batcher {
    nonce: Nonce,
    key: Option<Key>,
    mtu: usize,
    cookie: Option<u64>,
    up: Judge,
    down: Judge,
    /// The trial that follows [`SHORT`].
    long: Option<Trial>,
    started: bool,
    /// What the reports say, since which of them, and how many there have been.
    reported: Arrival,
    reported_since: u32,
    reports: u32,
    next_report: Time,
    repeat: Duration,
    losses: u32,
    suspicion: u32,
    /// The trial that losses call for, and when it may start.
    wanted: Option<Trial>,
    rested_at: Time,
    rest: Duration,
    fallbacks: Vec<Fallback>,
    /// Nothing is due before this.
    due: Time,
}

impl Batcher {
    /// For a port with this MTU. It sends nothing before [`Batcher::start`].
    pub fn new(nonce: Nonce, key: Option<Key>, mtu: usize) -> Batcher {
        Batcher {
            nonce,
            key,
            mtu,
            cookie: None,
            up: Judge::new(),
            down: Judge::new(),
            long: None,
            started: false,
            reported: Arrival::Unproven,
            reported_since: 0,
            reports: 0,
            next_report: Time::MAX,
            repeat: REPEAT,
            losses: 0,
            suspicion: FIRST_SUSPICION,
            wanted: None,
            rested_at: Time::ZERO,
            rest: Duration::ZERO,
            fallbacks: Vec::new(),
            due: Time::MAX,
        }
    }

    /// Call it once in each join, when that has found the `payload` that the path carries.
    pub fn start(&mut self, payload: u16) {
        if !std::mem::replace(&mut self.started, true) {
            let segment = Trial::new(payload, 0).segment();
            let long = Trial::new(payload, self.mtu / segment + 1);
            self.long = Some(long);
            self.up.check(SHORT, self.mtu);
            self.down.check(long, self.mtu);
        }
        // The join has made the switch forget this port.
        (self.next_report, self.due) = (Time::ZERO, Time::ZERO);
    }

    /// Takes a session's new losses, and its shape with as much of the window as it has used.
    pub fn note_losses(&mut self, losses: u32, shape: Shape) {
        self.losses = self.losses.saturating_add(losses);
        if self.losses < self.suspicion || !self.started {
            return;
        }
        self.losses = 0;
        // As long as the job's own batches can be, in case only long ones are lost.
        self.wanted = Some(Trial::new(shape.payload, shape.window.into()));
        self.due = Time::ZERO;
    }

    fn start_wanted_check(&mut self, now: Time) {
        if self.up.is_checking() || self.down.is_checking() {
            self.rested_at = now + self.rest;
        } else if let Some(trial) = self.wanted.take_if(|_| self.rested_at <= now) {
            self.suspicion = LAST_SUSPICION.min(2 * self.suspicion);
            self.rest = (2 * self.rest).clamp(FIRST_REST, LAST_REST);
            self.rested_at = now + self.rest;
            self.up.check(trial, self.mtu);
            self.down.check(trial, self.mtu);
        }
    }

    /// When [`Batcher::poll`] next has something to do. Nobody need wake for it.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.due
    }

    /// Sends what is due, and returns the fallbacks that are new.
    pub fn poll(&mut self, now: Time, out: &mut dyn BatchOutbox) -> Vec<Fallback> {
        self.start_wanted_check(now);
        match self.up.poll(now) {
            Some(Step::Trial(trial, round)) => {
                let (batch, control) = trial.datagrams(Direction::ToSwitch, self.nonce, round);
                match out.send_batch(&batch, trial.segment()) {
                    true => out.send_alone(&control),
                    false => self.up.close(),
                }
            }
            Some(Step::Ping(round)) => {
                out.send_alone(&Trial::ping(Direction::ToSwitch, self.nonce, round));
            }
            None => {}
        }
        out.set_batching(self.up.arrival() == Arrival::Cut);
        self.due = self.up.deadline();
        if self.wanted.is_some() && self.rested_at > now {
            self.due = self.due.min(self.rested_at);
        }
        if !self.down.is_closed() {
            self.poll_down(now, out);
        }
        std::mem::take(&mut self.fallbacks)
    }

    fn poll_down(&mut self, now: Time, out: &mut dyn BatchOutbox) {
        if self.reported != self.down.arrival() {
            (self.reported, self.reported_since) = (self.down.arrival(), self.reports + 1);
            (self.next_report, self.repeat) = (now, REPEAT);
        }
        if self.next_report <= now {
            self.reports += 1;
            out.send_alone(&self.report(self.reports, None));
            self.next_report = now + self.repeat;
            self.repeat = RENEWAL.min(2 * self.repeat);
        }
        self.due = self.due.min(self.next_report);
        if self.cookie.is_none() {
            return;
        }
        match self.down.poll(now) {
            Some(Step::Trial(trial, round)) => {
                let mut request = self.report(round, Some(trial));
                request.resize(request.len().max(trial.segment()), 0);
                (0..=trial.count).for_each(|_| out.send_alone(&request));
            }
            Some(Step::Ping(round)) => {
                out.send_alone(&Trial::ping(Direction::FromSwitch, self.nonce, round));
            }
            None => {}
        }
        self.due = self.due.min(self.down.deadline());
    }

    fn report(&self, round: u32, trial: Option<Trial>) -> Vec<u8> {
        let (nonce, cookie) = (self.nonce, self.cookie.unwrap_or(0));
        let report = BatchReport {
            nonce,
            cookie,
            proof: self.key.as_ref().map(|key| key.prove(cookie, nonce)),
            round,
            arrival: self.reported,
            trial,
        };
        Message::BatchReport(report).to_bytes()
    }

    /// Takes any datagram from the switch, and returns whether it was for the batcher.
    pub fn handle(&mut self, now: Time, datagram: &[u8]) -> bool {
        let ours = match Header::parse(datagram) {
            Some((header, payload)) => self.handle_echo(now, header, payload),
            None => Message::parse(datagram).is_some_and(|it| self.handle_reply(now, &it)),
        };
        if ours {
            self.due = Time::ZERO;
        }
        ours
    }

    fn handle_echo(&mut self, now: Time, header: Header, payload: &[u8]) -> bool {
        if header.kind != Kind::Echo || header.job.token.0 != self.nonce.0 {
            return false;
        }
        let (direction, judge) = match header.seq.0 == Direction::ToSwitch as u64 {
            true => (Direction::ToSwitch, &mut self.up),
            false => (Direction::FromSwitch, &mut self.down),
        };
        match judge.handle(now, header, payload) {
            Some(Arrival::Cut) if direction == Direction::ToSwitch => {
                if let Some(long) = self.long.take() {
                    judge.reopen();
                    judge.check(long, self.mtu);
                }
            }
            Some(arrival) if arrival.is_broken() => {
                self.fallbacks.push(Fallback { direction, arrival });
            }
            _ => {}
        }
        true
    }

    fn handle_reply(&mut self, now: Time, message: &Message) -> bool {
        match *message {
            Message::Retry { nonce, cookie, .. } if nonce == self.nonce => {
                if self.cookie.replace(cookie) != Some(cookie) {
                    self.next_report = now;
                }
            }
            Message::BatchAck {
                nonce,
                round,
                offered,
            } if nonce == self.nonce => {
                if !offered {
                    self.down.close();
                } else if round >= self.reported_since {
                    self.repeat = REPEAT;
                    let is_wanted = self.reported == Arrival::Cut;
                    self.next_report = if is_wanted { now + RENEWAL } else { Time::MAX };
                }
            }
            _ => return false,
        }
        true
    }
}
