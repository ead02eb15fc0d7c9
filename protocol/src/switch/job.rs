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
    /// The roll that began when the newest member came.
    muster: u64,
    /// The shortest timeout that a member asked for.
    timeout: Duration,
}

struct Member {
    nonce: Nonce,
    peer: Peer,
    offer: Shape,
    timeout: Duration,
    heard: Time,
    /// The first roll whose answer shows that it lives.
    first_roll: u64,
    /// The latest such roll that it has answered, or 0.
    echo: u64,
    /// A roll that it has yet to answer for a rival, and since when.
    challenge: Option<(u64, Time)>,
}

impl Member {
    /// How long it may have been dead. Its delayed packets do not answer a challenge.
    fn doubted_for(&self, now: Time) -> Duration {
        let asked = self.challenge.map_or(now, |(_, asked)| asked);
        now.saturating_sub(self.heard.min(asked))
    }
}

/// The outcome of a join that conflicts with the job's members.
pub(super) enum Contest {
    /// Ask again, with this roll.
    Open(u64),
    /// The members live.
    Lost(String),
    /// They are dead. If the job was still forming, they have lost their places.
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
            muster: first_roll,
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

    /// Notes a sign of life, if `rank` is a member.
    pub fn hear(&mut self, now: Time, rank: Rank, echo: u64) {
        let Some(Some(member)) = self.members.get_mut(rank.index()) else {
            return;
        };
        member.heard = now;
        if (member.first_roll..=self.roll).contains(&echo) {
            member.echo = member.echo.max(echo);
            member.challenge.take_if(|(roll, _)| *roll <= echo);
        }
    }

    /// Decides between `join` and the members in its way. `None` if there are none.
    pub fn contest(&mut self, now: Time, join: &Join) -> Option<Contest> {
        let rivals = match join.offer.ranks == self.ranks() {
            true => RankSet::EMPTY.with(join.rank),
            false => RankSet::first(self.ranks()),
        };
        let holders = || self.members().filter(|(rank, _)| rivals.contains(*rank));
        let (rank, latest) = holders().min_by_key(|(_, member)| member.doubted_for(now))?;
        // The join may itself be a delayed packet of a dead process, so it too must answer a roll.
        if !(self.first_roll..=self.roll).contains(&join.roll) {
            self.roll += 1;
            return Some(self.challenge(now, rivals, self.roll));
        }
        if let Some((rank, holder)) = holders().find(|(_, member)| member.echo >= join.roll) {
            return Some(Contest::Lost(self.refusal(join, rank, holder)));
        }
        // A member that never answered a roll may be no more than such a packet.
        if holders().any(|(_, member)| member.echo != 0 && member.doubted_for(now) < GRACE) {
            return Some(self.challenge(now, rivals, join.roll));
        }
        let for_ms = latest.doubted_for(now).as_millis() as u64;
        if self.running.is_none() {
            self.members_in(rivals).for_each(|place| *place = None);
        }
        Some(Contest::Won(Fault::Silent { rank, for_ms }))
    }

    fn members_in(&mut self, ranks: RankSet) -> impl Iterator<Item = &mut Option<Member>> {
        let places = (0..).map(Rank).zip(&mut self.members);
        places.filter_map(move |(rank, place)| ranks.contains(rank).then_some(place))
    }

    fn challenge(&mut self, now: Time, rivals: RankSet, roll: u64) -> Contest {
        for member in self.members_in(rivals).flatten() {
            member.challenge.get_or_insert((roll, now));
        }
        Contest::Open(roll)
    }

    fn refusal(&self, join: &Join, rank: Rank, holder: &Member) -> String {
        let (claimant, claimed) = (join.rank, join.offer.ranks);
        let (holder, size) = (holder.peer.remote, self.ranks());
        if claimed != size {
            format!(
                "rank {claimant} has world size {claimed}, but rank {rank} at {holder} has world size {size}"
            )
        } else {
            format!(
                "rank {rank} is held by a live process at {holder}; give each process its own rank, and each job its own name"
            )
        }
    }

    /// Takes `join` in, and starts a roll call so that the job never starts with a dead member.
    /// The `winner` of a contest has answered a roll already.
    pub fn admit(&mut self, now: Time, peer: Peer, join: &Join, winner: bool) {
        self.roll += 1;
        self.muster = self.roll;
        self.members[join.rank.index()] = Some(Member {
            nonce: join.nonce,
            peer,
            offer: join.offer,
            timeout: Duration::from_millis(join.timeout_ms.into()),
            heard: now,
            first_roll: if winner { join.roll } else { self.roll },
            echo: 0,
            challenge: None,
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

    /// The job to install, once every rank has answered a roll since the last one came.
    pub fn ready(&self, limits: Limits) -> Option<JobSpec> {
        let answered = self.ranks_where(|member| member.echo >= self.muster);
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
            member.challenge.take_if(|_| !stall.is_zero());
            let silence = now - member.heard;
            if silence >= lease {
                let for_ms = silence.as_millis() as u64;
                self.dismiss(rank, Fault::Silent { rank, for_ms });
            }
        }
    }
}
