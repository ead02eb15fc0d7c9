//! Which of the ranks that wait to join make a job.
//!
//! A rank counts only while its call is open, so a launch that has ended leaves nothing behind.
//! With no launcher's id, one that still waits looks like its successor, and only time tells them apart:
//! ranks that arrive with no gap of [`QUIET`] are one *wave*.
//!
//! | Event | Outcome |
//! |---|---|
//! | A rank conflicts with one of an earlier wave | That wave and those before it are refused |
//! | A rank hangs up, or its time is over | Its wave and those before it are refused |
//! | Arrivals pause, and the newest claims make a whole job | Those are admitted, and any others refused |
//! | Arrivals pause, and the claims are in conflict | All are refused |

use std::net::Ipv4Addr;
use std::time::Duration;

use wiresum_protocol::{Rank, RankList, RankSet, Time};

/// The gap that ends a wave.
pub const QUIET: Duration = Duration::from_millis(500);
/// How long a whole job of one wave waits for a rank too many.
pub const SETTLE: Duration = Duration::from_millis(100);
/// How long after its refusal a rank may still hold its port.
const EXIT_TIME: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 128;

/// What a rank says of itself. `rank` is below `ranks`, which fits a [`RankSet`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// A hash of the name.
    pub job: u64,
    pub rank: Rank,
    pub ranks: u16,
    pub address: Ipv4Addr,
    pub has_port: bool,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("rank {} at {} and rank {} at {} name different jobs, and the switch holds one", .0.rank, .0.address, .1.rank, .1.address)]
    Jobs(Claim, Claim),
    #[error("rank {} has a world size of {}, and rank {} of {}", .0.rank, .0.ranks, .1.rank, .1.ranks)]
    WorldSizes(Claim, Claim),
    #[error("two processes claim rank {}, at {} and at {}", .0.rank, .0.address, .1.address)]
    Doubled(Claim, Claim),
    #[error(
        "ranks {0} and {1} both have the address {2}, and SwitchML knows a worker by its address; \
         run one rank on each host, or give each its own with WIRESUM_SOURCE_ADDRESS"
    )]
    SharedAddress(Rank, Rank, Ipv4Addr),
    #[error("rank {0} could not open its port")]
    NoPort(Rank),
    #[error("a later process needs the address {} of rank {}, so this launch gives way", .0.address, .0.rank)]
    Displaced(Claim),
    #[error("rank {0} left before all had joined")]
    Left(Rank),
    #[error("{missing} of {ranks} did not join within {} s", .waited.as_secs_f64())]
    Absent {
        missing: RankList,
        ranks: u16,
        waited: Duration,
    },
    #[error("{0}, as a rank of an earlier launch still holds a port")]
    PortAwaited(Box<Cause>),
    #[error("more than {MAX_WAITING} ranks wait to join")]
    Crowded,
}

/// `T` is a rank's open call.
pub struct Admission<T> {
    /// In the order of arrival.
    waiting: Vec<Waiter<T>>,
    last_arrival: Time,
    /// The job that was admitted last.
    admitted: Vec<Claim>,
    /// Where ranks that had a port were refused, and when.
    exiting: Vec<(Ipv4Addr, Time)>,
    /// Until then, some process is taken to be waiting for its port.
    port_awaited: Time,
    refused: Vec<(T, Cause)>,
}

struct Waiter<T> {
    claim: Claim,
    call: T,
    /// When its wave began.
    wave: Time,
    since: Time,
    timeout: Duration,
    /// The ranks that have waited with it.
    met: RankSet,
}

impl<T> Default for Admission<T> {
    fn default() -> Self {
        Admission {
            waiting: Vec::new(),
            last_arrival: Time::ZERO,
            admitted: Vec::new(),
            exiting: Vec::new(),
            port_awaited: Time::ZERO,
            refused: Vec::new(),
        }
    }
}

impl<T> Admission<T> {
    pub fn arrive(&mut self, now: Time, claim: Claim, timeout: Duration, call: T) {
        if self.waiting.len() == MAX_WAITING {
            return self.refused.push((call, Cause::Crowded));
        }
        let wave = self.wave_at(now);
        self.refuse_through(now, |it| {
            conflict(&it.claim, &claim).filter(|_| it.wave < wave)
        });
        let mut met = RankSet::default().with(claim.rank);
        for other in &mut self.waiting {
            (met, other.met) = (met.with(other.claim.rank), other.met.with(claim.rank));
        }
        self.last_arrival = now;
        self.waiting.push(Waiter {
            claim,
            call,
            wave,
            since: now,
            timeout,
            met,
        });
    }

    /// A process is about to open its port at `address`. Says whether a refused rank may hold it.
    pub fn vacate(&mut self, now: Time, address: Ipv4Addr) -> bool {
        let wave = self.wave_at(now);
        self.refuse_through(now, |it| {
            (it.claim.address == address && it.wave < wave).then_some(Cause::Displaced(it.claim))
        });
        (self.exiting.iter()).any(|&(at, since)| at == address && now < since + EXIT_TIME)
    }

    /// A process waits for its port, and will join once it has it.
    pub fn expect_late_rank(&mut self, now: Time) {
        self.port_awaited = now + EXIT_TIME;
    }

    /// Refuses those whose calls have ended or whose time is over, and those that came with them.
    pub fn expire(&mut self, now: Time, is_closed: impl Fn(&T) -> bool) {
        self.refuse_through(now, |it| {
            let left = Cause::Left(it.claim.rank);
            is_closed(&it.call).then_some(left)
        });
        let is_port_awaited = now < self.port_awaited;
        let present = self.waiting.iter().map(|it| it.claim.rank);
        let present = present.fold(RankSet::default(), RankSet::with);
        self.refuse_through(now, |it| {
            let (ranks, waited) = (it.claim.ranks, it.timeout);
            let lacking =
                |seen| Some(RankSet::first(ranks).without(seen)).filter(|it| !it.is_empty());
            // If none is lacking, the decision is near, and its caller still waits for it.
            let missing = lacking(it.met).or(lacking(present))?;
            let absent = (now.saturating_sub(it.since) >= waited).then(|| Cause::Absent {
                missing: missing.iter().collect(),
                ranks,
                waited,
            })?;
            Some(match is_port_awaited {
                true => Cause::PortAwaited(absent.into()),
                false => absent,
            })
        });
    }

    /// The ranks of a job, in their order, once arrivals have paused for long enough.
    pub fn admit(&mut self, now: Time) -> Option<Vec<(Claim, T)>> {
        let (first, last) = (self.waiting.first()?, self.waiting.last()?);
        let (mut job, mut fault) = (Vec::<Claim>::new(), None);
        for Waiter { claim, .. } in self.waiting.iter().rev() {
            match job.iter().find_map(|newer| conflict(claim, newer)) {
                Some(cause) => fault = fault.or(Some(cause)),
                None => job.push(*claim),
            }
        }
        let is_whole = job.len() == usize::from(last.claim.ranks);
        // Otherwise the rest of a new launch may be on its way.
        let is_plain = is_whole && fault.is_none() && first.wave == last.wave;
        if now < self.last_arrival + if is_plain { SETTLE } else { QUIET } {
            return None;
        }
        let portless = job.iter().find(|it| !it.has_port);
        if is_whole && portless.is_none() {
            return Some(self.take(now, job));
        }
        // A rank without a port waits to tell the others, unless they are running without it.
        let is_late = |it: &Claim| {
            let mut running = self.admitted.iter();
            running.any(|other| (other.job, other.address) == (it.job, it.address))
        };
        let portless = portless.filter(|it| is_whole || is_late(it));
        let cause = fault.or(portless.map(|it| Cause::NoPort(it.rank)))?;
        self.refuse_through(now, |_| Some(cause.clone()));
        None
    }

    pub fn refused(&mut self) -> impl Iterator<Item = (T, Cause)> {
        self.refused.drain(..)
    }

    fn take(&mut self, now: Time, job: Vec<Claim>) -> Vec<(Claim, T)> {
        let mut members = Vec::<(Claim, T)>::new();
        while let Some(waiter) = self.waiting.pop() {
            match (members.iter()).find_map(|(newer, _)| conflict(&waiter.claim, newer)) {
                Some(cause) => self.refuse(now, waiter, cause),
                None => members.push((waiter.claim, waiter.call)),
            }
        }
        members.sort_by_key(|(claim, _)| claim.rank);
        self.admitted = job;
        members
    }

    fn wave_at(&self, now: Time) -> Time {
        let open = self.waiting.last().filter(|it| now < it.since + QUIET);
        open.map_or(now, |it| it.wave)
    }

    /// Refuses the last wave in which `fault` finds one, and the waves before it.
    fn refuse_through(&mut self, now: Time, fault: impl Fn(&Waiter<T>) -> Option<Cause>) {
        let mut newest_first = self.waiting.iter().rev();
        let Some((wave, cause)) = newest_first.find_map(|it| Some((it.wave, fault(it)?))) else {
            return;
        };
        let later = self.waiting.partition_point(|it| it.wave <= wave);
        let later = self.waiting.split_off(later);
        for waiter in std::mem::replace(&mut self.waiting, later) {
            self.refuse(now, waiter, cause.clone());
        }
    }

    fn refuse(&mut self, now: Time, waiter: Waiter<T>, cause: Cause) {
        if waiter.claim.has_port {
            if self.exiting.len() == MAX_WAITING {
                self.exiting.remove(0);
            }
            self.exiting.push((waiter.claim.address, now));
        }
        self.refused.push((waiter.call, cause));
    }
}

/// Why two claims cannot be of one job.
fn conflict(older: &Claim, newer: &Claim) -> Option<Cause> {
    if older.job != newer.job {
        Some(Cause::Jobs(*older, *newer))
    } else if older.ranks != newer.ranks {
        Some(Cause::WorldSizes(*older, *newer))
    } else if older.rank == newer.rank {
        Some(Cause::Doubled(*older, *newer))
    } else if older.address == newer.address && !older.address.is_unspecified() {
        let (low, high) = (older.rank.min(newer.rank), older.rank.max(newer.rank));
        Some(Cause::SharedAddress(low, high, older.address))
    } else {
        None
    }
}

#[cfg(test)]
mod tests;
