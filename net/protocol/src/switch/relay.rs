//! A leaf's control plane.
//!
//! The root knows every rank, so a leaf only carries control messages up and down. It keeps
//! nothing for that: each request takes its return address along, signed. From the welcomes that
//! pass, the leaf learns which slots to set up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Dataplane;
use super::branch::Branch;
use super::turn::Turn;
use super::upstream::Upstream;
use crate::wire::control::{Hop, Join, MAX_HOPS, Message, Relayed, Welcome};
use crate::wire::data::Header;
use crate::wire::status::JobStatus;
use crate::{JobKey, MAX_JOBS, Nonce, Peer, Time};

/// A rank that the root has told to wait counts as still waiting for this long.
const WAITING: Duration = Duration::from_secs(1);

pub(super) struct Relay {
    upstream: Upstream,
    branches: BTreeMap<JobKey, Branch>,
    /// The ranks below that wait for their job to form, and until when they count.
    waiting: BTreeMap<Nonce, Time>,
    /// Since the leaf last had no job, the root has welcomed a rank that showed a key.
    serves_key_holders: bool,
}

impl Relay {
    pub fn new(now: Time, upstream: Peer, nonce: Nonce) -> Relay {
        Relay {
            upstream: Upstream::new(now, upstream, nonce),
            branches: BTreeMap::new(),
            waiting: BTreeMap::new(),
            serves_key_holders: false,
        }
    }

    pub fn upstream(&self) -> Peer {
        self.upstream.peer
    }

    pub fn has_waiting_ranks(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn serves_key_holders(&self) -> bool {
        self.serves_key_holders
    }

    pub fn job_count(&self) -> usize {
        self.branches.len()
    }

    fn running_count(&self) -> usize {
        self.branches
            .values()
            .filter(|branch| branch.is_running())
            .count()
    }

    pub fn jobs(&self, now: Time, plane: &dyn Dataplane) -> Vec<JobStatus> {
        let running = self
            .branches
            .iter()
            .filter(|(_, branch)| branch.is_running());
        running
            .map(|(key, branch)| branch.status(now, plane.progress(key.id)))
            .collect()
    }

    /// Returns whether it was an echo of our probe.
    pub fn handle_echo(
        &mut self,
        turn: &mut Turn,
        from: Peer,
        header: Header,
        payload: &[u8],
    ) -> bool {
        self.upstream.handle_echo(turn, from, header, payload)
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        let mut datagrams = Vec::new();
        self.waiting.retain(|_, until| turn.now < *until);
        self.upstream
            .tick(turn, !self.branches.is_empty(), &mut datagrams);
        self.branches
            .retain(|_, branch| branch.tick(turn, &mut datagrams));
        self.serves_key_holders &= !self.branches.is_empty();
        for datagram in datagrams {
            turn.out.send(self.upstream.peer, &datagram, &[]);
        }
    }

    /// Returns whether the message made sense.
    pub fn handle(&mut self, turn: &mut Turn, from: Peer, message: Message) -> bool {
        let Some((hops, note, message)) = message.unwrap_relayed() else {
            return false;
        };
        if message.is_request() {
            return hops.len() < MAX_HOPS && self.carry_up(turn, from, hops, note, message);
        }
        if from.remote != self.upstream.peer.remote {
            return false;
        }
        if !hops.is_empty() {
            return self.carry_down(turn, from, hops, note, message);
        }
        let (Message::Pulse { job, .. } | Message::NoSuchJob { job }) = message else {
            return false;
        };
        if let Some(branch) = self.branches.get_mut(&job) {
            branch.hear(turn.now, &message);
        }
        true
    }

    fn carry_up(
        &mut self,
        turn: &mut Turn,
        peer: Peer,
        mut hops: Vec<Hop>,
        mut objection: String,
        request: Message,
    ) -> bool {
        match &request {
            Message::Join(_) if !self.upstream.answers() => return true,
            Message::Join(join) if objection.is_empty() => {
                objection = self
                    .check(turn, peer, join)
                    .err()
                    .map_or(objection, |reason| format!("at a leaf, {reason}"));
            }
            // Without its slots here the job cannot go on, whatever the root thinks.
            Message::Heartbeat { job, .. }
                if !self.branches.get(job).is_some_and(Branch::is_running) =>
            {
                if let Some(reply) = turn.house.gate.stranger(*job) {
                    turn.send(peer, &Relayed::wrap(hops, String::new(), reply));
                }
                return true;
            }
            Message::StatusQuery(_) | Message::BatchReport(_) => return false,
            _ => {}
        }
        let shows_key = matches!(&request, Message::Join(join) if join.proof.is_some());
        let limits = turn.plane.limits();
        hops.push(Hop {
            peer,
            signature: signature(turn, peer, shows_key),
            max_payload: self.upstream.payload(),
            queue_bytes: limits.queue_bytes.try_into().unwrap_or(u32::MAX),
            queue_frames: limits.queue_frames.try_into().unwrap_or(u32::MAX),
            berth: None,
        });
        turn.send(self.upstream.peer, &Relayed::wrap(hops, objection, request));
        true
    }

    /// The root gives the refusal, as only it can tell that the sender's address is true.
    fn check(&self, turn: &mut Turn, peer: Peer, join: &Join) -> Result<(), String> {
        if join.cookie != 0 {
            turn.house
                .gate
                .check_key(join.cookie, join.nonce, join.proof.as_ref())?;
        }
        turn.plane.check_path(peer)?;
        turn.plane.check_path(self.upstream.peer)?;
        turn.house.check_room(self.running_count())
    }

    fn carry_down(
        &mut self,
        turn: &mut Turn,
        from: Peer,
        mut hops: Vec<Hop>,
        note: String,
        mut reply: Message,
    ) -> bool {
        let Some(hop) = hops.pop() else {
            return false;
        };
        let is_signed = |&shows_key: &bool| hop.signature == signature(turn, hop.peer, shows_key);
        let Some(showed_key) = [false, true].into_iter().find(is_signed) else {
            return false;
        };
        self.upstream.peer = from;
        match &mut reply {
            // The rank's probes end here.
            Message::Retry { max_payload, .. } => {
                *max_payload = self.upstream.payload().min(*max_payload)
            }
            Message::Waiting { nonce, .. } => {
                self.waiting.insert(*nonce, turn.now + WAITING);
            }
            Message::Welcome(welcome) => {
                self.waiting.remove(&welcome.nonce);
                self.serves_key_holders |= showed_key;
                return self.welcome(turn, &hop, hops, note, welcome);
            }
            _ => {}
        }
        turn.send(hop.peer, &Relayed::wrap(hops, note, reply));
        true
    }

    fn welcome(
        &mut self,
        turn: &mut Turn,
        hop: &Hop,
        below: Vec<Hop>,
        name: String,
        welcome: &Welcome,
    ) -> bool {
        let (key, limits) = (welcome.job, turn.plane.limits());
        let fits = welcome.shape.is_valid()
            && welcome.shape.payload <= limits.max_payload
            && key.id.index() < MAX_JOBS;
        let Some(berth) = hop.berth.filter(|berth| fits && berth.is_valid()) else {
            return false;
        };
        // One of the two jobs is over, and the root will say which. The rank asks again meanwhile.
        let rival = |(other, branch): (&JobKey, &Branch)| {
            other.id == key.id && *other != key && branch.is_running()
        };
        if self.branches.iter().any(rival)
            || (self.branches.len() >= 2 * MAX_JOBS && !self.branches.contains_key(&key))
        {
            return true;
        }
        // Jobs that formed at the same time all found room when their ranks joined.
        let room = turn.house.check_limit(self.running_count());
        let branch = self
            .branches
            .entry(key)
            .or_insert_with(|| Branch::new(turn.now, name, welcome, berth));
        branch.welcome(
            turn,
            self.upstream.peer,
            (hop.peer, berth.child),
            below,
            welcome,
            room,
        );
        true
    }
}

/// It comes back with the reply, and so remembers for the leaf whether the request showed a key.
fn signature(turn: &Turn, peer: Peer, shows_key: bool) -> u64 {
    turn.house.gate.sign(("hop", peer, shows_key))
}
