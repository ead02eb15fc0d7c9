//! The jobs on the switch through which clients send their vectors.
//!
//! A client that stops in the middle of a vector is in some slots and not in others, and mending
//! that would take both of its secrets. So a job never shrinks: the others send the same words
//! again in a new one, and only a job that finished counts.

use wiresum_collective::{Endpoint, Group, MAX_RANKS};

use super::client_manager::ClientManager;
use super::connection_manager::ConnectionId;
use crate::bytes::Hex;
use crate::config::ClientId;
use crate::learning::accumulate;
use crate::net::Message;
use crate::protocol::{Instruction, JobAssignment};
use crate::{Error, MAX_CLIENTS, allreduce};

/// The survivors, and the sum of their words.
type Added = (Vec<ClientId>, Vec<i32>);

/// The coordinator is rank 0 of each job, and adds zeros.
const CLIENTS_PER_JOB: usize = MAX_RANKS - 1;
/// Failures in a row, in one sum, that are no client's fault.
const ATTEMPTS: u32 = 3;

/// A job stays for the next sum, which most often has the same clients.
struct SwitchJob {
    members: Vec<(ClientId, Option<ConnectionId>)>,
    name: String,
    group: Option<Group>,
}

pub(super) struct SwitchJobs {
    endpoint: Endpoint,
    jobs: Vec<SwitchJob>,
    /// The switch's engine and our transport, once a job has run.
    pub route: Option<(String, String)>,
}

impl SwitchJobs {
    pub(super) fn new(endpoint: Endpoint) -> SwitchJobs {
        SwitchJobs {
            endpoint,
            jobs: Vec::new(),
            route: None,
        }
    }

    /// The sum of the vectors of as many `ready` clients as see it through, and who those are.
    /// `None` if they are fewer than `threshold`.
    pub(super) fn add(
        &mut self,
        clients: &mut ClientManager<'_>,
        ready: &[ClientId],
        length: usize,
        threshold: usize,
    ) -> Result<Option<Added>, Error> {
        let (zeros, mut total) = (vec![0; length], vec![0; length]);
        let (mut waiting, mut done, mut failures) = (ready.to_vec(), Vec::new(), 0);
        loop {
            clients.poll();
            waiting.retain(|&id| clients.takes_part(id));
            if done.len() + waiting.len() < threshold {
                return Ok(None);
            } else if waiting.is_empty() {
                return Ok(Some((done, total)));
            }
            let ids = &waiting[..waiting.len().min(CLIENTS_PER_JOB)];
            let mut job = self.job(clients, ids);
            let is_new = job.group.is_none();
            match self.attempt(clients, &mut job, &zeros) {
                Ok(Some(sum)) => {
                    accumulate(&mut total, &sum);
                    ids.iter().for_each(|&id| clients.reset_failures(id));
                    done.extend(waiting.drain(..job.members.len()));
                    self.jobs.push(job);
                    continue;
                }
                Ok(None) => {}
                // A job from an earlier sum may have ended for reasons that are past.
                Err(_) if !is_new => {}
                Err(error) => match error.rank().and_then(|rank| ids.get(rank.checked_sub(1)?)) {
                    Some(&id) => clients.record_failure(id, &error),
                    None if failures + 1 == ATTEMPTS || error.is_usage() => {
                        return Err(error.into());
                    }
                    None => {
                        tracing::warn!("trying again: {error}");
                        failures += 1;
                    }
                },
            }
            end_job(clients, job);
        }
    }

    /// The job of exactly these clients. Each leaves any other.
    fn job(&mut self, clients: &mut ClientManager<'_>, ids: &[ClientId]) -> SwitchJob {
        let members = Vec::from_iter(ids.iter().map(|&id| (id, clients.connection_id(id))));
        if let Some(place) = self.jobs.iter().position(|job| job.members == members) {
            return self.jobs.swap_remove(place);
        }
        // More than a round needs would only hold the switch's memory.
        let mut excess = (self.jobs.len()).saturating_sub(MAX_CLIENTS / CLIENTS_PER_JOB);
        let is_stale = |job: &mut SwitchJob| {
            let crowded = excess > 0;
            excess = excess.saturating_sub(1);
            crowded || job.members.iter().any(|(id, _)| ids.contains(id))
        };
        (self.jobs.extract_if(.., is_stale)).for_each(|job| end_job(clients, job));
        SwitchJob {
            members,
            name: format!("fed-{}", Hex::<12>::random()),
            group: None,
        }
    }

    /// `None` if a member left before the sum was complete.
    fn attempt(
        &mut self,
        clients: &mut ClientManager<'_>,
        job: &mut SwitchJob,
        zeros: &[i32],
    ) -> Result<Option<Vec<i32>>, wiresum_collective::Error> {
        let (members, name, group) = (&job.members, &job.name, &mut job.group);
        let ranks = members.len() + 1;
        for (rank, &(id, _)) in (1..).zip(members) {
            let job = name.clone();
            let add = Instruction::Add(JobAssignment { job, rank, ranks });
            clients.send(id, Message::new(&add));
        }
        let mut wanted = || {
            clients.poll();
            members.iter().all(|&(id, _)| clients.takes_part(id))
        };
        let group = match group {
            Some(group) => group,
            None => match self.endpoint.join_while(name, 0, ranks, &mut wanted) {
                Ok(joined) => group.insert(joined),
                Err(_) if !wanted() => return Ok(None),
                Err(error) => return Err(error),
            },
        };
        self.route = Some((group.engine().into(), group.transport().to_string()));
        allreduce::add(group, allreduce::chunks(zeros), &mut wanted)
    }
}

fn end_job(clients: &mut ClientManager<'_>, job: SwitchJob) {
    let instruction = Message::new(&Instruction::Leave { job: job.name });
    (job.members.iter()).for_each(|&(id, _)| clients.send(id, instruction.clone()));
}
