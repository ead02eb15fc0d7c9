//! Meeting the other ranks at SwitchML's own controller, by its barrier and its broadcast.
//!
//! That controller keeps every call that did not finish, counts it for the next job, and mixes two
//! unfinished broadcasts up. So a barrier follows each broadcast, each value carries a check, and a
//! rank whose attempt breaks finishes all that is unfinished there before it tries again or leaves.

use std::net::Ipv4Addr;
use std::time::Duration;

use wiresum_netio::grpc::client::{CallError, Code};
use wiresum_netio::grpc::messages::{BroadcastRequest, JoinRequest};
use wiresum_protocol::CallHash;
use wiresum_protocol::switchml::MAX_WORKERS;

use super::Enrolment;

/// Once all ranks have come, a call that takes this long has been mixed up with another.
const STALL: Duration = Duration::from_secs(1);
/// What a sweep hands to those that wait. It passes no check.
const SWEPT: u64 = 0;
/// Past this many calls, others are adding broadcasts as fast as a sweep finishes them.
const MAX_SWEEP: usize = 4096;
const MIXED_UP: &str = "a rank has left or is doubled, or another job is starting";

pub(super) trait Controller {
    fn broadcast(&mut self, request: BroadcastRequest, limit: Duration) -> Result<u64, CallError>;
    fn barrier(&mut self, ranks: u32, limit: Duration) -> Result<(), CallError>;
    fn enrol(&mut self, session: u64) -> Result<Enrolment, String>;
    /// Says whether the caller still waits.
    fn pause(&mut self, time: Duration) -> bool;
    /// Since this rank began to join.
    fn elapsed(&self) -> Duration;
}

enum Failure {
    /// All ranks came to this end together, and no call is unfinished.
    Agreed(String),
    /// Another attempt may work.
    Broken(String),
    /// The controller has gone, or the caller has given up.
    Ended(String),
}

/// Rank 0 makes the session's id from `random`.
pub(super) fn run(
    controller: &mut impl Controller,
    own: &JoinRequest,
    timeout: Duration,
    mut random: u64,
) -> Result<Enrolment, String> {
    // Leftovers can look like a rank that is late, so that wait too ends in a sweep.
    let mut limit = 2 * STALL;
    // Longer than a stall, so that all have swept before the first is back.
    let pause = STALL * 3 / 2;
    loop {
        let left = timeout.saturating_sub(controller.elapsed());
        let mut attempt = Attempt {
            controller,
            own,
            limit: limit.min(left.max(STALL)),
        };
        let (cause, may_retry) = match attempt.run(timeout, random) {
            Ok(enrolment) => return Ok(enrolment),
            Err(Failure::Agreed(cause)) => return Err(cause),
            Err(Failure::Broken(cause)) => (cause, own.has_port != 0),
            Err(Failure::Ended(cause)) => (cause, false),
        };
        sweep(controller);
        if !(may_retry && controller.elapsed() + pause < timeout && controller.pause(pause)) {
            let seconds = controller.elapsed().as_secs_f64();
            return Err(format!("the ranks did not meet in {seconds:.1} s: {cause}"));
        }
        (limit, random) = (limit.saturating_mul(2), CallHash(random).with(0).0);
    }
}

/// Finishes the barrier and every broadcast, which releases those that wait in them.
///
/// A barrier for one ends whichever is open. A root's broadcast never waits, and takes its rank's
/// place in the oldest that lacks it. If none does, one for no workers fails and leaves nothing.
fn sweep(controller: &mut impl Controller) {
    if controller.barrier(1, STALL).is_err() {
        return;
    }
    // The controller also fails a call in which it discards a finished broadcast, so one round
    // of failures proves nothing.
    let mut failures = 0;
    for rank in (0..MAX_WORKERS as u32).cycle().take(MAX_SWEEP) {
        let request = BroadcastRequest {
            value: SWEPT,
            rank,
            num_workers: 0,
            root: rank,
        };
        match controller.broadcast(request, STALL) {
            Ok(_) => failures = 0,
            Err(error) if error.code == Code::Unknown && failures < 2 * MAX_WORKERS => {
                failures += 1
            }
            Err(_) => return,
        }
    }
}

/// What each rank tells all others, in the 48 bits that a broadcast has beside its check.
#[derive(Clone, Copy)]
struct PeerInfo {
    address: Ipv4Addr,
    /// Of the session's id and the job's name, in 15 bits.
    fingerprint: u16,
    has_port: bool,
}

impl PeerInfo {
    fn to_bits(self) -> u64 {
        u64::from(self.address.to_bits()) << 16
            | u64::from(self.fingerprint << 1 | u16::from(self.has_port))
    }

    fn from_bits(bits: u64) -> PeerInfo {
        PeerInfo {
            address: Ipv4Addr::from_bits((bits >> 16) as u32),
            fingerprint: bits as u16 >> 1,
            has_port: bits & 1 == 1,
        }
    }
}

struct Attempt<'a, C> {
    controller: &'a mut C,
    own: &'a JoinRequest,
    /// Of the next call.
    limit: Duration,
}

impl<C: Controller> Attempt<'_, C> {
    fn run(&mut self, timeout: Duration, random: u64) -> Result<Enrolment, Failure> {
        let JoinRequest { rank, job, .. } = *self.own;
        let ranks = self.own.num_workers;
        // The id's low byte is the world size.
        let id = self.share(random >> 24 << 8 | u64::from(ranks), 0, CallHash(0))?;
        if id as u8 != ranks as u8 {
            return Err(Failure::Broken(format!(
                "rank 0 has a world size of {}, and rank {rank} of {ranks}",
                id as u8
            )));
        }
        self.barrier()?;
        self.limit = STALL;

        let step = |step: u32| CallHash(id).with(step.into());
        let own = PeerInfo {
            address: self.own.ipv4.into(),
            fingerprint: (CallHash(id).with(job).0 >> 49) as u16,
            has_port: self.own.has_port != 0,
        };
        let mut peers = Vec::new();
        for root in 0..ranks {
            let bits = self.share(own.to_bits(), root, step(root))?;
            peers.push(PeerInfo::from_bits(bits));
            self.barrier()?;
        }
        check_peers(&peers).map_err(Failure::Agreed)?;

        // Rank 0 comes first, because its request clears the switch, which is slow. If it is
        // refused, the others' requests could only harm the job that has the switch.
        self.limit = timeout;
        let early = (rank == 0).then(|| self.controller.enrol(id));
        let is_open = self.share(matches!(early, Some(Ok(_))).into(), 0, step(ranks))? == 1;
        let enrolment = early.unwrap_or_else(|| match is_open {
            true => self.controller.enrol(id),
            false => Err("rank 0 was refused, and says why".into()),
        });
        self.barrier()?;
        enrolment.map_err(Failure::Agreed)
    }

    /// Broadcasts the 48 bits of `root`, with a check of them and of `step`.
    fn share(&mut self, bits: u64, root: u32, step: CallHash) -> Result<u64, Failure> {
        let checked = |bits: u64| bits << 16 | step.with(bits).0 >> 48 | 1;
        let request = BroadcastRequest {
            value: checked(bits),
            rank: self.own.rank,
            num_workers: self.own.num_workers,
            root,
        };
        let answer = self.controller.broadcast(request, self.limit);
        let value = answer.map_err(|error| failure(error, &format!("rank {root}")))?;
        match value == checked(value >> 16) {
            true => Ok(value >> 16),
            false => Err(Failure::Broken(MIXED_UP.to_owned())),
        }
    }

    fn barrier(&mut self) -> Result<(), Failure> {
        let answer = self.controller.barrier(self.own.num_workers, self.limit);
        answer.map_err(|error| failure(error, "some rank"))
    }
}

fn failure(error: CallError, awaited: &str) -> Failure {
    match error.code {
        Code::DeadlineExceeded => Failure::Broken(format!("{awaited} did not come")),
        // An exception in the controller, as when its broadcast is one of a smaller job.
        Code::Unknown => Failure::Broken(format!("{MIXED_UP} ({error})")),
        _ => Failure::Ended(format!("{error}, while waiting for {awaited}")),
    }
}

fn check_peers(peers: &[PeerInfo]) -> Result<(), String> {
    for (rank, peer) in peers.iter().enumerate() {
        if peer.fingerprint != peers[0].fingerprint {
            return Err(format!("ranks 0 and {rank} name different jobs"));
        }
        if let Some(other) = peers[..rank]
            .iter()
            .position(|it| it.address == peer.address && !it.address.is_unspecified())
        {
            return Err(format!(
                "ranks {other} and {rank} both have the address {}, and SwitchML knows a \
                 worker by its address; run one rank on each host, or give each its own with {}",
                peer.address,
                crate::config::SOURCE_VARIABLE
            ));
        }
    }
    match peers.iter().position(|peer| !peer.has_port) {
        Some(rank) => Err(format!("rank {rank} could not open its port")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod model;
#[cfg(test)]
mod tests;
