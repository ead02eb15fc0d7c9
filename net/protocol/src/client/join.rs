//! Joining: get a cookie, find the largest packet that the path carries, wait for the others.

use std::time::Duration;

use super::mtud::{self, MtuDiscovery};
use super::{Failure, Handshake, JoinRequest, Membership, Native, Outbox};
use crate::wire::control::{Join, Message, Welcome};
use crate::wire::data::Header;
use crate::wire::version::{self, OtherVersion};
use crate::{JobParams, MAX_RANKS, RankList, Time};

/// Requests are repeated quickly at first, as a lost one delays every rank.
const FIRST_REPEAT: Duration = Duration::from_millis(10);
const LAST_REPEAT: Duration = Duration::from_millis(100);
/// Rounds with an answer to the join, but no echo, after which the data path counts as broken:
/// about 3 s.
const PROBE_ROUNDS: u32 = 36;
/// The switch is blamed for unanswered joins, not for time: this process may have been paused.
const MIN_UNANSWERED: u32 = 8;
/// A switch that has ignored this many joins may be of another version.
const JOINS_BEFORE_INQUIRY: u32 = 2;
/// How much longer a rank waits when the switch must first find out whether a rival is dead.
const CONTEST_TIME: Duration = Duration::from_secs(2);

/// The handshake of our own wire format.
pub struct NativeHandshake {
    request: JoinRequest,
    started: Time,
    next_send: Time,
    repeat: Duration,
    heard: Option<Time>,
    /// Joins sent since then.
    unanswered: u32,
    /// When the last was.
    sent: Time,
    /// All joins so far, less the retries that have come. Only with one is it clear what a retry
    /// answers.
    outstanding: u32,
    /// The least time in which such a join was answered.
    rtt: Duration,
    /// From the last answer to a version inquiry. Those have no checksum, so two must agree.
    other_version: Option<u8>,
    cookie: u64,
    mtud: Option<MtuDiscovery>,
    /// The joins that were answered while it probed.
    probing_rounds: u32,
    epoch: u64,
    contested: bool,
    missing: RankList,
    outcome: Option<Result<Membership, Failure>>,
}

impl Handshake for NativeHandshake {
    type Format = Native;

    fn new(now: Time, request: JoinRequest) -> NativeHandshake {
        NativeHandshake {
            request,
            started: now,
            next_send: now,
            repeat: FIRST_REPEAT,
            heard: None,
            unanswered: 0,
            sent: now,
            outstanding: 0,
            rtt: Duration::MAX,
            other_version: None,
            cookie: 0,
            mtud: None,
            probing_rounds: 0,
            epoch: 0,
            contested: false,
            missing: RankList::default(),
            outcome: None,
        }
    }

    fn handle(&mut self, now: Time, datagram: &[u8]) {
        if let Some(version) = version::parse_answer(self.request.nonce, datagram)
            && self.other_version.replace(version) == Some(version)
        {
            let failure = Failure::WrongVersion(OtherVersion(version));
            self.outcome.get_or_insert(Err(failure));
        }
        let ours = self.outcome.is_none()
            && match Header::parse(datagram) {
                Some((header, payload)) => self.handle_echo(now, header, payload),
                None => {
                    Message::parse(datagram).is_some_and(|message| self.handle_reply(now, message))
                }
            };
        if ours {
            (self.heard, self.unanswered) = (Some(now), 0);
        }
    }

    fn poll(&mut self, now: Time, out: &mut impl Outbox) -> Option<Result<Membership, Failure>> {
        let no_echo = !self.has_echo() && self.probing_rounds > PROBE_ROUNDS;
        if self.outcome.is_none() && (now >= self.give_up_at() || no_echo) {
            self.outcome = Some(Err(self.diagnose(now)));
        }
        if self.outcome.is_none() && now >= self.next_send {
            if let Some(mtud) = &mut self.mtud {
                mtud.poll(now, out);
            }
            out.send(&Message::Join(self.join()).to_bytes());
            (self.sent, self.unanswered) = (now, self.unanswered + 1);
            self.outstanding += 1;
            if self.heard.is_none() && self.unanswered > JOINS_BEFORE_INQUIRY {
                out.send(&version::inquiry(self.request.nonce));
            }
            self.next_send = now + self.repeat;
            self.repeat = LAST_REPEAT.min(self.repeat * 3 / 2);
        }
        self.outcome.clone()
    }

    fn deadline(&self) -> Time {
        self.next_send.min(self.give_up_at())
    }

    fn diagnose(&self, now: Time) -> Failure {
        let (waited, ranks) = (now - self.started, self.request.offer.ranks);
        match (self.heard, &self.mtud) {
            (None, _) => Failure::NoSwitch(waited),
            (Some(heard), _) if self.unanswered >= MIN_UNANSWERED => {
                Failure::SwitchSilent(now - heard)
            }
            // A switch that came up at the last moment has had no chance to echo.
            _ if !self.has_echo() && self.probing_rounds <= mtud::MAX_PROBE_ROUNDS => {
                Failure::NoSwitch(waited)
            }
            (_, Some(mtud)) if !mtud.has_echo() => mtud.failure(),
            _ if self.missing.is_empty() => Failure::NeverStarted(waited),
            _ => Failure::NeverJoined {
                missing: self.missing.clone(),
                ranks,
                waited,
            },
        }
    }

    fn batch_payload(&self) -> Option<u16> {
        Some(self.payload()).filter(|&payload| payload != 0)
    }
}

impl NativeHandshake {
    fn give_up_at(&self) -> Time {
        let extra = if self.contested {
            CONTEST_TIME
        } else {
            Duration::ZERO
        };
        (self.started + extra).saturating_add(self.request.timeout)
    }

    /// The largest payload that the path carries, or 0 until that is known.
    fn payload(&self) -> u16 {
        self.mtud.as_ref().map_or(0, MtuDiscovery::payload)
    }

    /// A probe goes only to the rank's own switch, and a join is answered by the root.
    fn rtt(&self) -> Duration {
        let echoed = self.mtud.as_ref().map_or(Duration::ZERO, MtuDiscovery::rtt);
        match self.rtt {
            Duration::MAX => echoed,
            rtt => rtt,
        }
    }

    fn has_echo(&self) -> bool {
        self.mtud.as_ref().is_some_and(MtuDiscovery::has_echo)
    }

    fn join(&self) -> Join {
        let JoinRequest {
            identity,
            rank,
            offer,
            mtu,
            timeout,
            nonce,
            key,
        } = &self.request;
        Join {
            nonce: *nonce,
            cookie: self.cookie,
            epoch: self.epoch,
            rank: *rank,
            offer: JobParams {
                payload: self.payload(),
                ..*offer
            },
            mtu: *mtu,
            max_payload: offer.payload,
            rtt_us: self.rtt().as_micros().try_into().unwrap_or(u32::MAX),
            timeout_ms: timeout.as_millis().try_into().unwrap_or(u32::MAX),
            identity: identity.clone(),
            proof: key.as_ref().map(|key| key.prove(self.cookie, *nonce)),
        }
    }

    fn handle_echo(&mut self, now: Time, header: Header, payload: &[u8]) -> bool {
        let mtud = self.mtud.as_mut().filter(|mtud| mtud.payload() == 0);
        let ours = mtud.is_some_and(|mtud| mtud.handle(now, header, payload));
        if ours && self.payload() != 0 {
            self.send_soon(now);
        }
        ours
    }

    fn handle_reply(&mut self, now: Time, message: Message) -> bool {
        let own = self.request.nonce;
        match message {
            Message::Retry {
                nonce,
                cookie,
                max_payload,
            } if nonce == own => {
                if self.outstanding == 1 {
                    self.rtt = self.rtt.min(now.saturating_sub(self.sent));
                }
                self.outstanding = self.outstanding.saturating_sub(1);
                if cookie != self.cookie {
                    self.cookie = cookie;
                    self.send_soon(now);
                }
                self.mtud.get_or_insert(MtuDiscovery::new(
                    own,
                    self.request.offer.payload.min(max_payload),
                ));
                self.probing_rounds = self.probing_rounds.saturating_add(1);
            }
            // A delayed answer would name ranks that have joined since.
            Message::Waiting { nonce, epoch, .. } if nonce == own && self.is_past(epoch) => {}
            Message::Waiting {
                nonce,
                epoch,
                missing,
                contested,
            } if nonce == own => {
                // Only a full job's epoch is urgent. A conflict is settled by repeating.
                if epoch != self.epoch && missing.is_empty() && !contested {
                    self.send_soon(now);
                }
                self.epoch = epoch;
                self.contested |= contested;
                if !contested {
                    self.missing = missing;
                }
            }
            Message::Welcome(welcome) if welcome.nonce == own && self.accepts(&welcome) => {
                self.outcome = Some(Ok(Membership {
                    capacity: self.request.offer.window,
                    ..Membership::new(&welcome, self.request.timeout, self.rtt())
                }));
            }
            Message::Refused { nonce, reason } if nonce == own => {
                self.outcome = Some(Err(Failure::Refused(reason)))
            }
            _ => return false,
        }
        true
    }

    /// A job's epochs count up, and are far from those of any other job.
    fn is_past(&self, epoch: u64) -> bool {
        epoch < self.epoch && self.epoch - epoch <= u32::MAX.into()
    }

    fn send_soon(&mut self, now: Time) {
        self.next_send = now;
        self.repeat = FIRST_REPEAT;
    }

    fn accepts(&self, welcome: &Welcome) -> bool {
        let (params, offer) = (welcome.params, self.request.offer);
        let fits = params.window <= offer.window
            && params.payload <= offer.payload
            && (offer.channels == 0 || params.channels <= offer.channels);
        let ours = (welcome.rank, params.ranks) == (self.request.rank, offer.ranks);
        params.is_valid() && fits && ours && welcome.local_rank.index() < MAX_RANKS
    }
}
