//! One job's members, from the first join until the last lease ends.
//!
//! Liveness is proved by roll call. The switch picks a new number, every reply carries it, and a
//! member that echoes it was alive after it was picked. A delayed packet cannot fake that.

use std::time::Duration;

use super::{JobSpec, Limits, Peer};
use crate::wire::control::{Fault, Join, Message, Welcome};
use crate::wire::data::HEADER_LEN;
use crate::{JobKey, Nonce, Rank, RankSet, Shape, Time};

/// A member speaks at least this often, while it joins and afterwards.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A member that is silent for this long loses its place to a process that wants it.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Job {
    pub name: String,
    pub key: JobKey,
    /// Set once every rank has joined.
    pub running: Option<Shape>,
    pub fault: Option<Fault>,
    members: Vec<Option<Member>>,
    first_roll: u64,
    roll: u64,
    /// The shortest timeout that a member asked for.
    timeout: Duration,
}

struct Member {
    nonce: Nonce,
    peer: Peer,
    offer: Shape,
    timeout: Duration,
    heard: Time,
    echo: u64,
}

/// The outcome of a join that conflicts with the job's members.
pub(super) enum Contest {
    /// Ask again, with this roll.
    Open(u64),
    /// The members live.
    Lost(String),
    /// They are dead.
    Won(Fault),
}

impl Job {
    /// Rolls start at `first_roll`, which must be far from those of any other job.
    pub fn new(join: &Join, key: JobKey, first_roll: u64) -> Job {
        Job {
            name: join.name.clone(),
            key,
            running: None,
            fault: None,
            members: (0..join.offer.ranks).map(|_| None).collect(),
            first_roll,
            roll: first_roll,
            timeout: Duration::MAX,
        }
    }

    fn members(&self) -> impl Iterator<Item = (Rank, &Member)> {
        let places = (0..).map(Rank).zip(&self.members);
        places.filter_map(|(rank, member)| Some((rank, member.as_ref()?)))
    }

    fn ranks(&self) -> u16 {
        self.members.len() as u16
    }

    pub fn is_empty(&self) -> bool {
        self.members().next().is_none()
    }

    pub fn has_member(&self, join: &Join) -> bool {
        matches!(self.members.get(join.rank.index()), Some(Some(member)) if member.nonce == join.nonce)
    }

    /// Notes a sign of life. Returns whether `rank` is a member.
    pub fn hear(&mut self, now: Time, rank: Rank, echo: u64) -> bool {
        let Some(Some(member)) = self.members.get_mut(rank.index()) else {
            return false;
        };
        member.heard = now;
        if echo <= self.roll {
            member.echo = member.echo.max(echo);
        }
        true
    }

    /// Decides between `join` and the members in its way. `None` if there are none.
    pub fn contest(&mut self, now: Time, join: &Join) -> Option<Contest> {
        let other_size = join.offer.ranks != self.ranks();
        let rivals = || {
            self.members()
                .filter(|(rank, _)| other_size || *rank == join.rank)
        };
        let (rank, latest) = rivals().max_by_key(|(_, member)| member.heard)?;
        let silence = now.saturating_sub(latest.heard);
        if silence >= GRACE {
            let for_ms = silence.as_millis() as u64;
            return Some(Contest::Won(Fault::Silent { rank, for_ms }));
        }
        if !(self.first_roll..=self.roll).contains(&join.roll) {
            self.roll += 1;
            return Some(Contest::Open(self.roll));
        }
        if rivals().all(|(_, member)| member.echo < join.roll) {
            return Some(Contest::Open(join.roll));
        }
        let (holder, size) = (latest.peer.remote, self.ranks());
        Some(Contest::Lost(if other_size {
            let (claimant, claimed) = (join.rank, join.offer.ranks);
            format!(
                "rank {claimant} has world size {claimed}, but rank {rank} at {holder} has world size {size}"
            )
        } else {
            format!(
                "rank {rank} is held by a live process at {holder}; give each process its own rank, and each job its own name"
            )
        }))
    }

    /// Takes `join` in, and starts a roll call so that the job never starts with a dead member.
    pub fn admit(&mut self, now: Time, peer: Peer, join: &Join) {
        self.roll += 1;
        self.members[join.rank.index()] = Some(Member {
            nonce: join.nonce,
            peer,
            offer: join.offer,
            timeout: Duration::from_millis(join.timeout_ms.into()),
            heard: now,
            echo: 0,
        });
    }

    fn ranks_where(&self, test: impl Fn(&Member) -> bool) -> RankSet {
        let chosen = self.members().filter(|(_, member)| test(member));
        chosen.fold(RankSet::EMPTY, |set, (rank, _)| set.with(rank))
    }

    /// The ranks that have not joined.
    pub fn absent(&self) -> RankSet {
        RankSet::first(self.ranks()).without(self.ranks_where(|_| true))
    }

    /// The job to install, once every rank has answered the latest roll call.
    pub fn ready(&self, limits: Limits) -> Option<JobSpec> {
        let answered = self.ranks_where(|member| member.echo == self.roll);
        if self.running.is_some() || answered != RankSet::first(self.ranks()) {
            return None;
        }
        let offers = || self.members().map(|(_, member)| member.offer);
        let payload = offers()
            .map(|offer| offer.payload)
            .min()?
            .min(limits.max_payload);
        let room = limits.queue_bytes / (self.members.len() * (HEADER_LEN + usize::from(payload)));
        let window = room.clamp(1, offers().map(|offer| offer.window).min()?.into());
        Some(JobSpec {
            key: self.key,
            shape: Shape {
                ranks: self.ranks(),
                window: 1 << window.ilog2(),
                payload,
            },
            peers: self.members().map(|(_, member)| member.peer).collect(),
        })
    }

    pub fn start(&mut self, shape: Shape) {
        let timeouts = self.members().map(|(_, member)| member.timeout);
        self.timeout = timeouts.min().unwrap_or(GRACE);
        self.running = Some(shape);
    }

    /// Each member's address and nonce.
    pub fn addressees(&self) -> impl Iterator<Item = (Peer, Nonce)> {
        self.members()
            .map(|(_, member)| (member.peer, member.nonce))
    }

    /// The answer to a member's join.
    pub fn standing(&self, nonce: Nonce, limits: Limits) -> Message {
        match self.running {
            Some(shape) => Message::Welcome(Welcome {
                nonce,
                job: self.key,
                shape,
                heartbeat_ms: HEARTBEAT.min(self.timeout / 10).as_millis().max(1) as u32,
                engine: limits.engine.to_owned(),
            }),
            None => Message::Waiting {
                nonce,
                roll: self.roll,
                missing: self.absent(),
                contested: false,
            },
        }
    }

    /// The answer to a member's heartbeat.
    pub fn pulse(&self) -> Message {
        Message::Pulse {
            job: self.key,
            roll: self.roll,
            fault: self.fault,
        }
    }

    /// Removes a member. In a running job that is the end of new sums.
    pub fn dismiss(&mut self, rank: Rank, fault: Fault) {
        let member = self.members.get_mut(rank.index()).and_then(Option::take);
        if member.is_some() && self.running.is_some() {
            self.fault.get_or_insert(fault);
        }
    }

    /// Dismisses the members whose lease has ended. `stall` is time in which the switch itself
    /// did not run, and so could hear nobody.
    pub fn expire(&mut self, now: Time, stall: Duration) {
        let lease = if self.running.is_some() {
            self.timeout
        } else {
            GRACE
        };
        for rank in (0..self.ranks()).map(Rank) {
            let Some(member) = &mut self.members[rank.index()] else {
                continue;
            };
            member.heard = now.min(member.heard + stall);
            let silence = now - member.heard;
            if silence >= lease {
                let for_ms = silence.as_millis() as u64;
                self.dismiss(rank, Fault::Silent { rank, for_ms });
            }
        }
    }
}
