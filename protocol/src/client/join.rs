//! Joining: get a cookie, find the largest packet that the path carries, wait for the others.

use std::time::Duration;

use super::{Failure, Outbox};
use crate::wire::control::{Join, Message};
use crate::wire::data::{Header, Kind};
use crate::wire::payload_for_mtu;
use crate::{JobKey, Nonce, Rank, RankSet, Seq, Shape, Time, Token};

/// Requests are repeated quickly at first, as a lost one delays every rank.
const FIRST_REPEAT: Duration = Duration::from_millis(10);
const LAST_REPEAT: Duration = Duration::from_millis(100);
/// Sizes to try below the local limit: Ethernet, common tunnels, and IPv4's minimum.
const COMMON_MTUS: [usize; 5] = [1500, 1450, 1400, 1280, 576];
/// Rounds in which a larger probe may still get through, once a smaller one has.
const PROBE_PATIENCE: u32 = 4;
/// Rounds with an answer to the join, but no echo, after which the data path counts as broken:
/// about 3 s.
const PROBE_ROUNDS: u32 = 36;
/// The switch is blamed for unanswered joins, not for time: this process may have been paused.
const MIN_UNANSWERED: u32 = 8;
/// How much longer a rank waits when the switch must first find out whether a rival is dead.
const CONTEST_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct JoinRequest {
    pub name: String,
    pub rank: Rank,
    /// The world size, and the largest window and payload that this rank can take.
    pub offer: Shape,
    pub timeout: Duration,
    pub nonce: Nonce,
}

/// A rank's place in a running job.
#[derive(Clone, Debug)]
pub struct Membership {
    pub job: JobKey,
    pub rank: Rank,
    pub shape: Shape,
    pub engine: String,
    pub timeout: Duration,
    pub heartbeat: Duration,
    pub round_trip: Duration,
}

pub struct Joiner {
    request: JoinRequest,
    started: Time,
    next_send: Time,
    repeat: Duration,
    heard: Option<Time>,
    /// Joins sent since then.
    unanswered: u32,
    cookie: u64,
    path: Option<Path>,
    roll: u64,
    contested: bool,
    /// The ranks that no reply has shown present, and those absent from the latest.
    never_seen: RankSet,
    absent: RankSet,
    outcome: Option<Result<Membership, Failure>>,
}

/// What probing has shown so far.
struct Path {
    ceiling: u16,
    best: u16,
    answered_rounds: u32,
    rounds_since_echo: u32,
    round_trip: Duration,
}

impl Path {
    /// The payload to offer, or 0 while a larger one may still come back.
    fn payload(&self) -> u16 {
        let settled = self.best == self.ceiling || self.rounds_since_echo > PROBE_PATIENCE;
        if settled { self.best } else { 0 }
    }
}

impl Joiner {
    pub fn new(now: Time, request: JoinRequest) -> Joiner {
        Joiner {
            never_seen: request.offer.everyone(),
            request,
            started: now,
            next_send: now,
            repeat: FIRST_REPEAT,
            heard: None,
            unanswered: 0,
            cookie: 0,
            path: None,
            roll: 0,
            contested: false,
            absent: RankSet::EMPTY,
            outcome: None,
        }
    }

    /// When [`Joiner::poll`] next has something to do.
    pub fn deadline(&self) -> Time {
        self.next_send.min(self.give_up_at())
    }

    fn give_up_at(&self) -> Time {
        let extra = if self.contested {
            CONTEST_TIME
        } else {
            Duration::ZERO
        };
        (self.started + extra).saturating_add(self.request.timeout)
    }

    /// Sends what is due. Returns the outcome once there is one.
    pub fn poll(
        &mut self,
        now: Time,
        out: &mut impl Outbox,
    ) -> Option<Result<Membership, Failure>> {
        let no_echo = self
            .path
            .as_ref()
            .is_some_and(|path| path.best == 0 && path.answered_rounds > PROBE_ROUNDS);
        if self.outcome.is_none() && (now >= self.give_up_at() || no_echo) {
            self.outcome = Some(Err(self.diagnose(now)));
        }
        if self.outcome.is_none() && now >= self.next_send {
            self.probe(now, out);
            out.send(&Message::Join(self.join()).to_bytes());
            self.unanswered += 1;
            self.next_send = now + self.repeat;
            self.repeat = LAST_REPEAT.min(self.repeat * 3 / 2);
        }
        self.outcome.clone()
    }

    fn join(&self) -> Join {
        let payload = self.path.as_ref().map_or(0, Path::payload);
        Join {
            nonce: self.request.nonce,
            cookie: self.cookie,
            roll: self.roll,
            rank: self.request.rank,
            offer: Shape {
                payload,
                ..self.request.offer
            },
            timeout_ms: self
                .request
                .timeout
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX),
            name: self.request.name.clone(),
        }
    }

    fn probe(&mut self, now: Time, out: &mut impl Outbox) {
        let Some(path) = self.path.as_mut().filter(|path| path.payload() == 0) else {
            return;
        };
        path.rounds_since_echo += u32::from(path.best > 0);
        let header = Header {
            kind: Kind::Probe,
            job: JobKey {
                token: Token(self.request.nonce.0),
                ..JobKey::default()
            },
            rank: self.request.rank,
            seq: Seq(0),
            detail: now.as_nanos() as u64,
        };
        let (best, ceiling) = (usize::from(path.best), usize::from(path.ceiling));
        let smaller = COMMON_MTUS
            .map(payload_for_mtu)
            .into_iter()
            .filter(|&size| size < ceiling);
        for size in [ceiling]
            .into_iter()
            .chain(smaller)
            .filter(|&size| size > best)
        {
            out.send(&header.with_payload(&vec![0; size]));
        }
    }

    /// Takes any datagram from the switch; those meant for others are ignored.
    pub fn handle(&mut self, now: Time, datagram: &[u8]) {
        if self.outcome.is_some() {
            return;
        }
        if let Some((header, payload)) = Header::parse(datagram) {
            return self.handle_echo(now, header, payload.len() as u16);
        }
        let own = self.request.nonce;
        match Message::parse(datagram) {
            Some(Message::Retry {
                nonce,
                cookie,
                max_payload,
            }) if nonce == own => {
                if cookie != self.cookie {
                    self.cookie = cookie;
                    self.send_soon(now);
                }
                let path = self.path.get_or_insert(Path {
                    ceiling: self.request.offer.payload.min(max_payload),
                    best: 0,
                    answered_rounds: 0,
                    rounds_since_echo: 0,
                    round_trip: Duration::ZERO,
                });
                path.answered_rounds = path.answered_rounds.saturating_add(1);
            }
            Some(Message::Waiting {
                nonce,
                roll,
                missing,
                contested,
            }) if nonce == own => {
                // A contest is settled by repeating; answering each roll at once would race.
                if roll != self.roll && !contested {
                    self.send_soon(now);
                }
                self.roll = roll;
                self.contested |= contested;
                if !contested {
                    self.never_seen = RankSet(self.never_seen.0 & missing.0);
                    self.absent = missing;
                }
            }
            Some(Message::Welcome(welcome))
                if welcome.nonce == own && self.accepts(welcome.shape) =>
            {
                self.outcome = Some(Ok(Membership {
                    job: welcome.job,
                    rank: self.request.rank,
                    shape: welcome.shape,
                    engine: welcome.engine,
                    timeout: self.request.timeout,
                    heartbeat: Duration::from_millis(welcome.heartbeat_ms.max(1).into()),
                    round_trip: self
                        .path
                        .as_ref()
                        .map_or(Duration::ZERO, |path| path.round_trip),
                }));
            }
            Some(Message::Refused { nonce, reason }) if nonce == own => {
                self.outcome = Some(Err(Failure::Refused(reason)));
            }
            _ => return,
        }
        (self.heard, self.unanswered) = (Some(now), 0);
    }

    fn handle_echo(&mut self, now: Time, header: Header, size: u16) {
        let own = header.kind == Kind::Echo && header.job.token.0 == self.request.nonce.0;
        let Some(path) = self.path.as_mut().filter(|path| own && path.payload() == 0) else {
            return;
        };
        self.heard = Some(now);
        if size > path.best && size <= path.ceiling {
            path.best = size;
            path.round_trip = now.saturating_sub(Duration::from_nanos(header.detail));
            if path.payload() != 0 {
                self.send_soon(now);
            }
        }
    }

    fn send_soon(&mut self, now: Time) {
        self.next_send = now;
        self.repeat = FIRST_REPEAT;
    }

    fn accepts(&self, shape: Shape) -> bool {
        let offer = self.request.offer;
        let fits = shape.window <= offer.window && shape.payload <= offer.payload;
        shape.is_valid() && shape.ranks == offer.ranks && fits
    }

    fn diagnose(&self, now: Time) -> Failure {
        let waited = now - self.started;
        let (Some(heard), Some(path)) = (self.heard, &self.path) else {
            return Failure::NoSwitch(waited);
        };
        if self.unanswered >= MIN_UNANSWERED {
            return Failure::SwitchSilent(now - heard);
        }
        if path.best == 0 {
            // A switch that came up at the last moment has had no chance to echo.
            return match path.answered_rounds > PROBE_PATIENCE {
                true => Failure::NoDataPath,
                false => Failure::NoSwitch(waited),
            };
        }
        // Ranks that gave up just before this one are absent too, but they are not the cause.
        let missing = if self.never_seen.is_empty() {
            self.absent
        } else {
            self.never_seen
        };
        match self.absent.is_empty() {
            true => Failure::NeverStarted(waited),
            false => Failure::NeverJoined {
                missing,
                ranks: self.request.offer.ranks,
                waited,
            },
        }
    }
}
