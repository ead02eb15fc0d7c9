//! Tells the user when a job's batches are too little work to share.
//!
//! The point at which another worker pays moves with the data, the precision, the engine, the links
//! and the cores. So it is judged from the times of the run itself, and not from the data's size.

use wiresum_collective::{Group, Op, Transport};
use wiresum_workers::{Outcome, Parallel};

use crate::failure::Failure;

/// One worker needs about this share of the time that several spend computing, since each of them
/// repeats the work on the rows' residuals, and its share of a row is slower to read.
const UNSHARED: f64 = 0.75;

/// What to tell the user, if fewer workers would probably have been as fast. Every rank calls it.
pub(super) fn on_scaling(
    group: &mut Group,
    outcome: &Outcome,
    parallel: Parallel,
) -> Result<Option<String>, Failure> {
    let mut seconds = [outcome.seconds - outcome.wait_seconds, outcome.wait_seconds];
    group.allreduce(&mut seconds, Op::Sum)?;
    let ([computing, waiting], workers) = (seconds, group.world_size());
    if outcome.epochs == 0 || workers_pay(workers, computing, waiting) {
        return Ok(None);
    }
    let mut remedies = vec!["fewer workers", "a larger --batch"];
    if parallel == Parallel::Data {
        remedies.push("--parallel model");
    }
    if group.engine() == "udp" {
        remedies.push("--engine xdp");
    }
    if group.transport() == Transport::Udp {
        remedies.push("--transport afxdp");
    }
    Ok(Some(format!(
        "the {workers} workers spent {:.0}% of their time on AllReduces, so one worker is probably \
         as fast: at batch {} there is too little work to share; try {}",
        100.0 * waiting / (computing + waiting),
        outcome.batch,
        remedies.join(", or ")
    )))
}

/// The times are summed over the workers.
fn workers_pay(workers: usize, computing: f64, waiting: f64) -> bool {
    workers == 1 || (computing + waiting) / workers as f64 <= UNSHARED * computing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_workers_may_wait_longer_and_still_pay() {
        assert!(workers_pay(1, 1.0, 0.0));
        assert!(workers_pay(2, 0.8, 0.2) && !workers_pay(2, 0.5, 0.5));
        assert!(workers_pay(8, 0.5, 0.5) && !workers_pay(8, 0.1, 0.9));
    }
}
