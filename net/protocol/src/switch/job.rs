//! One job's members, from the first join until the last lease ends.
//!
//! Liveness is proved by membership epochs. The switch picks a new epoch, every reply carries it,
//! and a member that echoes it was alive after it was picked. A delayed packet cannot fake that.

use std::ops::Range;
use std::time::Duration;

use super::context::Context;
use super::member::Member;
use super::tree::{Origin, Tree};
use super::{InvalidRequest, JobProgress, JobSpec, Notice, Refusal};
use crate::wire::control::{Fault, Join, Message, Welcome};
use crate::wire::limit::PayloadLimit;
use crate::wire::status::{JobStatus, MemberStatus};
use crate::{JobIdentity, JobKey, JobParams, Rank, RankList, Time};

/// A member speaks at least this often, while it joins and afterwards.
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A member that is silent for this long no longer holds its rank against a process that wants it.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Job {
    pub identity: JobIdentity,
    /// A new run has taken its identity. This one goes on, in case it has only paused.
    pub is_superseded: bool,
    pub key: JobKey,
    pub fault: Option<Fault>,
    created: Time,
    /// Set once every rank has joined.
    running: Option<(JobParams, Tree)>,
    payload_limit: Option<PayloadLimit>,
    members: Vec<Option<Member>>,
    ever_seen: Vec<bool>,
    first_epoch: u64,
    epoch: u64,
    /// Every member must echo this epoch or a later one before the job starts.
    confirmation_epoch: u64,
    counts: MemberCounts,
    /// The shortest timeout that a member asked for.
    timeout: Duration,
}

/// What every repeated join asks, kept so that it need not go through thousands of members.
#[derive(Default)]
struct MemberCounts {
    present: usize,
    /// The members that have echoed the confirmation epoch.
    confirmed: usize,
    missing: RankList,
}

/// How a full job would run.
struct Plan {
    params: JobParams,
    payload_limit: Option<PayloadLimit>,
    tree: Tree,
    /// This switch's part.
    spec: JobSpec,
}

/// The outcome of a join that conflicts with the job's members.
pub(super) enum Conflict {
    /// Ask again, with this epoch.
    Open(u64),
    /// The members live.
    Lost(InvalidRequest),
    /// They are silent. If the job was still forming, they have lost their ranks.
    Won,
}

impl Job {
    /// Epochs start at `first_epoch`, which must be far from those of any other job.
    pub fn new(now: Time, join: &Join, key: JobKey, first_epoch: u64) -> Job {
        Job {
            identity: join.identity.clone(),
            is_superseded: false,
            key,
            fault: None,
            created: now,
            running: None,
            payload_limit: None,
            members: (0..join.offer.ranks).map(|_| None).collect(),
            ever_seen: vec![false; join.offer.ranks.into()],
            first_epoch,
            epoch: first_epoch,
            confirmation_epoch: first_epoch,
            counts: MemberCounts::default(),
            timeout: Duration::MAX,
        }
    }

    fn members_in(&self, ranks: Range<usize>) -> impl Iterator<Item = (Rank, &Member)> {
        ranks.filter_map(|rank| Some((Rank(rank as u16), self.members[rank].as_ref()?)))
    }

    fn members(&self) -> impl Iterator<Item = (Rank, &Member)> {
        self.members_in(0..self.members.len())
    }

    fn world_size(&self) -> u16 {
        self.members.len() as u16
    }

    fn ranks(&self) -> impl Iterator<Item = Rank> + use<> {
        (0..self.world_size()).map(Rank)
    }

    pub fn is_empty(&self) -> bool {
        self.counts.present == 0
    }

    pub fn is_full(&self) -> bool {
        self.counts.present == self.members.len()
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Whether it can start: every rank has echoed the confirmation epoch.
    pub fn is_ready(&self) -> bool {
        !self.is_running() && self.counts.confirmed == self.members.len()
    }

    pub fn has_member(&self, join: &Join) -> bool {
        matches!(self.members.get(join.rank.index()), Some(Some(member)) if member.nonce == join.nonce)
    }

    fn absent(&self) -> RankList {
        self.ranks()
            .filter(|rank| self.members[rank.index()].is_none())
            .collect()
    }

    fn recount(&mut self) {
        // Ranks that gave up waiting are absent too, but they are not the cause.
        let never_seen: RankList = self
            .ranks()
            .filter(|rank| !self.ever_seen[rank.index()])
            .collect();
        self.counts = MemberCounts {
            present: self.members().count(),
            confirmed: self
                .members()
                .filter(|(_, member)| member.echo >= self.confirmation_epoch)
                .count(),
            missing: if never_seen.is_empty() {
                self.absent()
            } else {
                never_seen
            },
        };
    }

    /// Notes a sign of life, if `rank` is a member.
    pub fn note_alive(&mut self, now: Time, rank: Rank, echo: u64) {
        if let Some(Some(member)) = self.members.get_mut(rank.index()) {
            let was_confirmed = member.echo >= self.confirmation_epoch;
            member.note_alive(now, Some(echo).filter(|&echo| echo <= self.epoch));
            self.counts.confirmed +=
                usize::from(!was_confirmed && member.echo >= self.confirmation_epoch);
        }
    }

    /// Takes a member's origin from its latest join. A leaf that has restarted signs anew, and
    /// drops replies with its old signature.
    pub fn update_origin(&mut self, rank: Rank, origin: &Origin) {
        if let Some(Some(member)) = self.members.get_mut(rank.index())
            && member.origin.chain() == origin.chain()
        {
            member.origin.clone_from(origin);
        }
    }

    /// Decides between `join` and the members in its way. `None` if there are none.
    pub fn resolve_conflict(&mut self, now: Time, join: &Join) -> Option<Conflict> {
        // A running job lives only if all its ranks do. Its survivors must not block a new start.
        let whole = self.is_running();
        let same_size = join.offer.ranks == self.world_size();
        let rivals = match same_size && !whole {
            true => join.rank.index()..join.rank.index() + 1,
            false => 0..self.members.len(),
        };
        let holders = || self.members_in(rivals.clone());
        let suspicion = holders().map(|(_, it)| it.suspected_for(now)).max()?;
        // The join may itself be a delayed packet of a dead process, so it too must echo an epoch.
        if !(self.first_epoch..=self.epoch).contains(&join.epoch) {
            self.epoch += 1;
            return Some(self.challenge(now, rivals, self.epoch));
        }
        let live = || holders().filter(|(_, member)| member.echo >= join.epoch);
        if let Some((rank, holder)) = live().find(|(rank, _)| !same_size || *rank == join.rank)
            && (!whole || live().count() == self.counts.present)
        {
            return Some(Conflict::Lost(self.refusal(join, rank, holder)));
        }
        // A member that never echoed an epoch may be no more than such a packet.
        let undecided = match whole {
            true => suspicion < GRACE,
            false => {
                holders().any(|(_, member)| member.echo != 0 && member.suspected_for(now) < GRACE)
            }
        };
        if undecided {
            return Some(self.challenge(now, rivals, join.epoch));
        }
        if !whole {
            self.members[rivals].fill_with(|| None);
            self.recount();
        }
        Some(Conflict::Won)
    }

    fn challenge(&mut self, now: Time, rivals: Range<usize>, epoch: u64) -> Conflict {
        self.members[rivals]
            .iter_mut()
            .flatten()
            .for_each(|member| member.challenge(now, epoch));
        Conflict::Open(epoch)
    }

    fn refusal(&self, join: &Join, rank: Rank, holder: &Member) -> InvalidRequest {
        let (holder, size) = (holder.origin.address(), self.world_size());
        match join.offer.ranks == size {
            true => InvalidRequest::RankTaken(rank, holder),
            false => InvalidRequest::WorldSizesDiffer {
                claim: (join.rank, join.offer.ranks),
                rank,
                holder,
                size,
            },
        }
    }

    /// Takes `join` in, and starts a new epoch so that the job never starts with a dead member.
    /// The `winner` of a conflict has echoed an epoch already.
    pub fn admit(&mut self, now: Time, origin: Origin, join: &Join, winner: bool) {
        let first_epoch = if winner { join.epoch } else { self.epoch + 1 };
        self.members[join.rank.index()] = Some(Member::new(now, origin, join, first_epoch));
        self.ever_seen[join.rank.index()] = true;
        self.require_confirmation();
    }

    fn require_confirmation(&mut self) {
        self.epoch += 1;
        self.confirmation_epoch = self.epoch;
        self.recount();
    }

    /// Lets the engine prepare a full job. One that had to wait for that starts a new epoch, as
    /// a member may have died meanwhile.
    pub fn prepare(&mut self, cx: &mut Context) {
        if self.is_running() || !self.is_full() {
            return;
        }
        let must_wait = (self.plan(cx)).is_ok_and(|plan| !cx.plane.prepare(&plan.spec));
        if self.is_ready() && !must_wait {
            self.require_confirmation();
            self.answer_all(cx);
        }
    }

    fn plan(&self, cx: &Context) -> Result<Plan, Refusal> {
        let members = || self.members().map(|(_, member)| member);
        let tree = Tree::new(members().map(|member| &member.origin), cx.plane)?;
        let offers = Vec::from_iter(members().map(|member| member.offer));
        let (params, payload_limit) = tree.negotiate(&offers);
        if !params.is_valid() {
            return Err(Refusal::LeafPayload(params.payload));
        }
        let spec = JobSpec::new(self.key, params, tree.children.clone(), None);
        Ok(Plan {
            params,
            payload_limit,
            tree,
            spec,
        })
    }

    /// Installs a job that [`is_ready`](Job::is_ready), unless the engine needs more time.
    pub fn try_start(&mut self, cx: &mut Context) -> Result<(), Refusal> {
        let Plan {
            params,
            payload_limit,
            tree,
            spec,
        } = self.plan(cx)?;
        if !cx.plane.prepare(&spec) {
            return Ok(());
        }
        cx.plane.install(&spec)?;
        self.timeout = self
            .members()
            .map(|(_, member)| member.timeout)
            .min()
            .unwrap_or(GRACE);
        (self.running, self.payload_limit) = (Some((params, tree)), payload_limit);
        cx.state.notices.push(Notice::Started {
            identity: self.identity.clone(),
            params,
            payload_limit,
        });
        Ok(())
    }

    pub fn refuse_all(&self, cx: &mut Context, refusal: &Refusal) {
        for (_, Member { nonce, origin, .. }) in self.members() {
            let reply = cx.state.refuse(*nonce, refusal);
            cx.send(origin.peer, &origin.wrap(reply));
        }
    }

    pub fn answer_all(&self, cx: &mut Context) {
        self.ranks().for_each(|rank| self.answer_join(cx, rank));
    }

    /// Answers a member's join.
    pub fn answer_join(&self, cx: &mut Context, rank: Rank) {
        let Some(Member { nonce, origin, .. }) = &self.members[rank.index()] else {
            return;
        };
        let (nonce, mut origin) = (*nonce, origin.clone());
        let Some((params, tree)) = &self.running else {
            let missing = self.counts.missing.clone();
            let waiting = Message::Waiting {
                nonce,
                epoch: self.epoch,
                missing,
                contested: false,
            };
            return cx.send(origin.peer, &origin.wrap(waiting));
        };
        let welcome = Message::Welcome(Welcome {
            nonce,
            job: self.key,
            params: *params,
            rank,
            local_rank: tree.assign(rank, &mut origin),
            cores: tree.cores(rank),
            heartbeat_ms: HEARTBEAT.min(self.timeout / 10).as_millis().max(1) as u32,
            timeout_ms: self.timeout.as_millis() as u32,
            engine: cx.plane.limits().engine.to_owned(),
            is_stacked: tree.has_leaves(),
            payload_limit: self.payload_limit,
            identity: self.identity.clone(),
        });
        cx.send(origin.peer, &origin.wrap(welcome));
    }

    pub fn heartbeat_ack(&self) -> Message {
        Message::HeartbeatAck {
            job: self.key,
            epoch: self.epoch,
            fault: self.fault,
        }
    }

    /// Removes a member. In a running job that is the end of new sums.
    pub fn remove(&mut self, rank: Rank, fault: Fault) {
        if self
            .members
            .get_mut(rank.index())
            .and_then(Option::take)
            .is_none()
        {
            return;
        }
        if self.is_running() {
            self.fault.get_or_insert(fault);
            self.counts.present -= 1;
        } else {
            self.recount();
        }
    }

    /// Dismisses the members whose lease has ended. `stall` is time in which the switch itself
    /// did not run, and so could hear nobody.
    pub fn expire(&mut self, now: Time, stall: Duration) {
        let lease = if self.is_running() {
            self.timeout
        } else {
            GRACE
        };
        for rank in self.ranks() {
            let Some(member) = &mut self.members[rank.index()] else {
                continue;
            };
            member.discount_stall(now, stall);
            let silence = member.silence(now);
            if silence >= lease {
                let for_ms = silence.as_millis() as u64;
                self.remove(rank, Fault::Silent { rank, for_ms });
            }
        }
    }

    pub fn status(&self, now: Time, progress: JobProgress) -> JobStatus {
        let tree = self.running.as_ref().map(|(_, tree)| tree);
        let member = |(rank, member): (Rank, &Member)| MemberStatus {
            rank,
            address: member.origin.peer.remote,
            queue_pair: member.origin.peer.queue_pair(),
            relayed: !member.origin.hops.is_empty(),
            silent_ms: Some(member.silence(now).as_millis() as u64),
            awaited: tree
                .is_some_and(|tree| progress.missing.contains(tree.local_rank_at_root(rank))),
        };
        JobStatus {
            identity: self.identity.clone(),
            world_size: self.world_size(),
            params: self.running.as_ref().map(|(params, _)| *params),
            payload_limit: self.payload_limit,
            fault: self.fault,
            age_ms: now.saturating_sub(self.created).as_millis() as u64,
            completed: progress.completed,
            memory_bytes: progress.memory_bytes,
            absent: if self.is_running() {
                RankList::default()
            } else {
                self.absent()
            },
            awaits_upstream: false,
            members: self.members().map(member).collect(),
        }
    }
}
