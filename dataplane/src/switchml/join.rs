//! The methods that our controller adds to SwitchML's, by which a rank joins in one call.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot::{self, Sender};
use tokio::time::timeout;
use tonic::{Code, Response, Status};
use wiresum_netio::grpc::messages::{JoinRequest, UdpSessionResponse, VacateRequest};
use wiresum_protocol::{Rank, Time};

use super::admission::{Admission, Cause, Claim};
use super::rendezvous::{Call, check_ranks};

/// How often a call that waits looks at the clock, and for ranks that have hung up.
const POLL_EVERY: Duration = Duration::from_millis(10);

pub type Session = Response<UdpSessionResponse>;
type Reply = Sender<Result<Session, Status>>;

pub struct Joins {
    origin: Instant,
    admission: Mutex<Admission<Reply>>,
}

impl Default for Joins {
    fn default() -> Joins {
        Joins {
            origin: Instant::now(),
            admission: Mutex::default(),
        }
    }
}

impl Joins {
    /// Whichever call finds a job admitted has `enrol` get a session for each of its ranks.
    pub async fn join<F: Future<Output = Result<Vec<Session>, Status>>>(
        &self,
        request: JoinRequest,
        call: &Call,
        enrol: impl Fn(Vec<Claim>) -> F,
    ) -> Result<Session, Status> {
        let claim = check(&request)?;
        let (reply, mut answer) = oneshot::channel();
        self.with(|admission, now| admission.arrive(now, claim, call.timeout, reply));
        loop {
            if let Ok(answer) = timeout(POLL_EVERY, &mut answer).await {
                let left = |_| Status::aborted("a rank left before all had joined");
                return answer.map_err(left)?;
            }
            let Some(job) = self.with(Admission::admit) else {
                continue;
            };
            let (claims, replies): (_, Vec<_>) = job.into_iter().unzip();
            let answers: Vec<_> = match enrol(claims).await {
                Ok(sessions) => sessions.into_iter().map(Ok).collect(),
                Err(status) => replies.iter().map(|_| Err(status.clone())).collect(),
            };
            for (reply, answer) in replies.into_iter().zip(answers) {
                let _ = reply.send(answer);
            }
        }
    }

    /// Says whether a rank that was refused may still hold the port.
    pub fn vacate(&self, request: &VacateRequest) -> bool {
        self.with(|admission, now| {
            if request.is_waiting != 0 {
                admission.expect_late_rank(now);
            }
            admission.vacate(now, request.ipv4.into())
        })
    }

    fn with<R>(&self, step: impl FnOnce(&mut Admission<Reply>, Time) -> R) -> R {
        let mut admission = self
            .admission
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let now = self.origin.elapsed();
        admission.expire(now, Reply::is_closed);
        let outcome = step(&mut admission, now);
        for (reply, cause) in admission.refused() {
            let code = match cause {
                Cause::PortAwaited(_) => Code::ResourceExhausted,
                _ => Code::Aborted,
            };
            let _ = reply.send(Err(Status::new(code, cause.to_string())));
        }
        outcome
    }
}

fn check(request: &JoinRequest) -> Result<Claim, Status> {
    let (rank, ranks) = (request.rank, check_ranks(request.num_workers)?);
    if rank >= ranks {
        let message = format!("rank {rank} must be below the number of workers, {ranks}");
        return Err(Status::invalid_argument(message));
    }
    Ok(Claim {
        job: request.job,
        rank: Rank(rank as u16),
        ranks: ranks as u16,
        address: request.ipv4.into(),
        has_port: request.has_port != 0,
    })
}
