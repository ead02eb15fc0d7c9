//! The control plane: every job on the switch, driven by control messages and a clock.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use siphasher::sip::SipHasher24;

use super::job::{Contest, Job};
use super::{Counters, Dataplane, Event, Peer, Replies};
use crate::wire::control::{Fault, Join, Message};
use crate::{JobId, JobKey, MAX_JOBS, MAX_NAME, MAX_RANKS, RankSet, Shape, Time, Token};

/// How often [`Registry::tick`] wants to be called.
pub const TICK: Duration = Duration::from_millis(20);
/// The most "no such job" replies to strangers in one tick.
const STRANGER_REPLIES: u32 = 64;

/// Something that an operator would like to see logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Started { name: String, shape: Shape },
    Ended { name: String, fault: Option<Fault> },
}

pub struct Registry {
    secret: SipHasher24,
    jobs: BTreeMap<JobId, Job>,
    jobs_made: u64,
    last_tick: Time,
    stranger_replies: u32,
    counters: Counters,
    notices: Vec<Notice>,
}

impl Registry {
    /// `secret` must be random and new at each start: tokens and cookies derive from it.
    pub fn new(now: Time, secret: [u8; 16]) -> Registry {
        Registry {
            secret: SipHasher24::new_with_key(&secret),
            jobs: BTreeMap::new(),
            jobs_made: 0,
            last_tick: now,
            stranger_replies: 0,
            counters: Counters::default(),
            notices: Vec::new(),
        }
    }

    /// Jobs that are forming or running.
    pub fn job_count(&self) -> usize {
        self.jobs.len()
    }

    /// The control messages that were dropped.
    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Handles a datagram for which [`crate::wire::is_control`] holds.
    pub fn handle(
        &mut self,
        now: Time,
        from: Peer,
        datagram: &[u8],
        plane: &mut dyn Dataplane,
        out: &mut dyn Replies,
    ) {
        let reply = match Message::parse(datagram) {
            Some(Message::Join(join)) => self.join(now, from, &join, plane, out),
            Some(Message::Heartbeat {
                job: key,
                rank,
                roll,
            }) => match self.job(key) {
                Some(job) => {
                    job.hear(now, rank, roll);
                    Some(job.pulse())
                }
                None => self.stranger(key),
            },
            Some(Message::Leave {
                job: key,
                rank,
                at,
                mismatch,
            }) => match self.job(key) {
                Some(job) => {
                    job.dismiss(
                        rank,
                        if mismatch {
                            Fault::Mismatch { at }
                        } else {
                            Fault::Left { rank, at }
                        },
                    );
                    self.sweep(plane);
                    Some(Message::NoSuchJob { job: key })
                }
                None => self.stranger(key),
            },
            _ => {
                self.counters[Event::DroppedMalformed] += 1;
                None
            }
        };
        if let Some(reply) = reply {
            out.send(from, &reply.to_bytes(), &[]);
        }
    }

    /// Ends the leases that have run out, and frees the jobs that have no member left.
    pub fn tick(&mut self, now: Time, plane: &mut dyn Dataplane) {
        let stall = now.saturating_sub(self.last_tick + 5 * TICK);
        self.last_tick = now;
        self.stranger_replies = 0;
        for job in self.jobs.values_mut() {
            job.expire(now, stall);
        }
        self.sweep(plane);
    }

    fn sweep(&mut self, plane: &mut dyn Dataplane) {
        self.jobs.retain(|&id, job| {
            if job.is_empty() && job.running.is_some() {
                plane.remove(id);
                let (name, fault) = (job.name.clone(), job.fault);
                self.notices.push(Notice::Ended { name, fault });
            }
            !job.is_empty()
        });
    }

    fn job(&mut self, key: JobKey) -> Option<&mut Job> {
        self.jobs.get_mut(&key.id).filter(|job| job.key == key)
    }

    fn stranger(&mut self, job: JobKey) -> Option<Message> {
        self.counters[Event::DroppedWrongToken] += 1;
        self.stranger_replies = self.stranger_replies.saturating_add(1);
        (self.stranger_replies <= STRANGER_REPLIES).then_some(Message::NoSuchJob { job })
    }

    /// A number that only this run of this switch can compute.
    fn sign(&self, value: impl Hash) -> u64 {
        let mut hasher = self.secret;
        value.hash(&mut hasher);
        hasher.finish()
    }

    fn join(
        &mut self,
        now: Time,
        from: Peer,
        join: &Join,
        plane: &mut dyn Dataplane,
        out: &mut dyn Replies,
    ) -> Option<Message> {
        let (nonce, limits) = (join.nonce, plane.limits());
        let cookie = self.sign(("cookie", from, nonce));
        let retry = Message::Retry {
            nonce,
            cookie,
            max_payload: limits.max_payload,
        };
        if join.cookie != cookie {
            return Some(retry);
        }
        if let Err(reason) = plane.check_path(from) {
            return Some(Message::Refused { nonce, reason });
        }
        if join.offer.payload == 0 {
            // The rank still probes. An answer lets it tell a broken data path from a dead switch.
            return Some(retry);
        }
        let (id, newcomer) = match self.place(now, from, join) {
            Ok(placed) => placed,
            Err(reply) => return Some(reply),
        };
        let job = self.jobs.get_mut(&id)?;
        job.hear(now, join.rank, join.roll);

        let spec = job.ready(limits);
        if let Some(spec) = &spec {
            if let Err(reason) = plane.install(spec) {
                tell_all(job, out, |nonce| Message::Refused {
                    nonce,
                    reason: reason.clone(),
                });
                self.jobs.remove(&id);
                return None;
            }
            job.start(spec.shape);
            let (name, shape) = (job.name.clone(), spec.shape);
            self.notices.push(Notice::Started { name, shape });
        }
        if spec.is_some() || (newcomer && job.absent().is_empty()) {
            tell_all(job, out, |nonce| job.standing(nonce, limits));
            return None;
        }
        Some(job.standing(nonce, limits))
    }

    /// Finds or makes the place of `join`, and says whether it is new. The error is the reply.
    fn place(&mut self, now: Time, from: Peer, join: &Join) -> Result<(JobId, bool), Message> {
        let nonce = join.nonce;
        let refuse = |reason| Message::Refused { nonce, reason };
        check_limits(join).map_err(refuse)?;
        if let Some(job) = self.jobs.values().find(|job| job.has_member(join)) {
            return Ok((job.key.id, false));
        }
        // A job with a fault makes no new sums, so its name is free while its members wind down.
        let named = |job: &&mut Job| job.name == join.name && job.fault.is_none();
        if let Some(job) = self.jobs.values_mut().find(named) {
            match job.contest(now, join) {
                Some(Contest::Open(roll)) => {
                    let (missing, contested) = (RankSet::EMPTY, true);
                    return Err(Message::Waiting {
                        nonce,
                        roll,
                        missing,
                        contested,
                    });
                }
                Some(Contest::Lost(reason)) => return Err(refuse(reason)),
                Some(Contest::Won(fault)) if job.running.is_some() => job.fault = Some(fault),
                Some(Contest::Won(_)) if job.is_empty() => {
                    let id = job.key.id;
                    self.jobs.remove(&id);
                }
                won @ (Some(Contest::Won(_)) | None) => {
                    job.admit(now, from, join, won.is_some());
                    return Ok((job.key.id, true));
                }
            }
        }
        let free = (0..MAX_JOBS as u16)
            .map(JobId)
            .find(|id| !self.jobs.contains_key(id));
        let id =
            free.ok_or_else(|| refuse(format!("the switch is full: it holds {MAX_JOBS} jobs")))?;
        self.jobs_made += 1;
        let token = Token(self.sign(("token", self.jobs_made)));
        let first_roll = (self.sign(("roll", self.jobs_made)) >> 1) + 1;
        let mut job = Job::new(join, JobKey { id, token }, first_roll);
        job.admit(now, from, join, false);
        self.jobs.insert(id, job);
        Ok((id, true))
    }
}

fn check_limits(join: &Join) -> Result<(), String> {
    let (rank, offer, len) = (join.rank, join.offer, join.name.len());
    let (ranks, window, payload) = (offer.ranks, offer.window, offer.payload);
    Err(if len > MAX_NAME {
        format!("the job's name has {len} bytes; the limit is {MAX_NAME}")
    } else if usize::from(ranks) > MAX_RANKS {
        format!("the world size is {ranks}; the limit is {MAX_RANKS}")
    } else if rank.0 >= ranks {
        format!("rank {rank} is not below the world size, {ranks}")
    } else if !offer.is_valid() {
        format!("it cannot serve a window of {window} packets of {payload} bytes")
    } else {
        return Ok(());
    })
}

fn tell_all(job: &Job, out: &mut dyn Replies, message: impl Fn(crate::Nonce) -> Message) {
    for (peer, nonce) in job.addressees() {
        out.send(peer, &message(nonce).to_bytes(), &[]);
    }
}
