//! A leaf's control plane.
//!
//! The root knows every rank, so a leaf only carries control messages up and down. It keeps
//! nothing for that: each request takes its return address along, signed. From the welcomes that
//! pass, the leaf learns which slots to set up.

use std::collections::BTreeMap;
use std::time::Duration;

use super::branch::Branch;
use super::control::Turn;
use super::{Dataplane, Notice};
use crate::client::Prober;
use crate::wire::control::{Hop, Join, MAX_HOPS, Message, Relayed, Welcome};
use crate::wire::data::Header;
use crate::wire::status::JobStatus;
use crate::{JobKey, MAX_JOBS, Nonce, Peer, Time};

const PROBE_INTERVAL: Duration = Duration::from_millis(60);
/// The operator is told when the upstream switch has not answered for this long after the start.
const SILENCE_NOTICE: Duration = Duration::from_secs(3);

pub(super) struct Relay {
    upstream: Peer,
    nonce: Nonce,
    prober: Option<Prober>,
    next_probe: Time,
    /// When to say that there has been no answer, until that is said or there is one.
    complain_at: Option<Time>,
    announced: bool,
    branches: BTreeMap<JobKey, Branch>,
}

impl Relay {
    pub fn new(now: Time, upstream: Peer, nonce: Nonce) -> Relay {
        Relay {
            upstream,
            nonce,
            prober: None,
            next_probe: now,
            complain_at: Some(now + SILENCE_NOTICE),
            announced: false,
            branches: BTreeMap::new(),
        }
    }

    pub fn upstream(&self) -> Peer {
        self.upstream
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

    /// The largest payload that the path upstream carries, or 0 until that is known.
    fn payload(&self) -> u16 {
        self.prober.as_ref().map_or(0, Prober::payload)
    }

    /// Returns whether it was an echo of our probe.
    pub fn handle_echo(
        &mut self,
        turn: &mut Turn,
        from: Peer,
        header: Header,
        payload: &[u8],
    ) -> bool {
        let prober = self
            .prober
            .as_mut()
            .filter(|_| from.remote == self.upstream.remote);
        let ours = prober.is_some_and(|prober| prober.handle(turn.now, header, payload));
        if ours {
            (self.upstream, self.complain_at) = (from, None);
        }
        ours
    }

    pub fn tick(&mut self, turn: &mut Turn) {
        let mut datagrams = Vec::new();
        if turn.now >= self.next_probe {
            self.next_probe = turn.now + PROBE_INTERVAL;
            let ceiling = turn.plane.limits().max_payload;
            self.prober
                .get_or_insert_with(|| Prober::new(self.nonce, ceiling))
                .poll(turn.now, &mut datagrams);
        }
        if self.complain_at.take_if(|at| *at <= turn.now).is_some() {
            turn.house.notices.push(Notice::UpstreamSilent);
        }
        if self.payload() != 0 && !std::mem::replace(&mut self.announced, true) {
            turn.house.notices.push(Notice::UpstreamAnswers {
                payload: self.payload(),
            });
        }
        self.branches
            .retain(|_, branch| branch.tick(turn, &mut datagrams));
        for datagram in datagrams {
            turn.out.send(self.upstream, &datagram, &[]);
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
        if from.remote != self.upstream.remote {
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
            Message::Join(_) if self.payload() == 0 => return true,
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
            Message::StatusQuery(_) => return false,
            _ => {}
        }
        hops.push(Hop {
            peer,
            signature: turn.house.gate.sign(("hop", peer)),
            max_payload: self.payload(),
            queue_bytes: turn
                .plane
                .limits()
                .queue_bytes
                .try_into()
                .unwrap_or(u32::MAX),
            berth: None,
        });
        turn.send(self.upstream, &Relayed::wrap(hops, objection, request));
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
        turn.plane.check_path(self.upstream)?;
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
        let Some(hop) = hops
            .pop()
            .filter(|hop| hop.signature == turn.house.gate.sign(("hop", hop.peer)))
        else {
            return false;
        };
        self.upstream = from;
        match &mut reply {
            // The rank's probes end here.
            Message::Retry { max_payload, .. } => *max_payload = self.payload().min(*max_payload),
            Message::Welcome(welcome) => return self.welcome(turn, &hop, hops, note, welcome),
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
            self.upstream,
            (hop.peer, berth.child),
            below,
            welcome,
            room,
        );
        true
    }
}
