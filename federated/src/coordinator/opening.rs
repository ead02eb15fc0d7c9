//! What comes before the first round of a new run, or of a resumed one.

use std::sync::Arc;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::checkpoint::Progress;
use super::summing::Summing;
use crate::Error;
use crate::learning::{Global, Tally, frame_to_bytes};
use crate::message::{Order, Task, setting};
use crate::net::Packet;

/// How often a sum that the run cannot do without is tried.
const ATTEMPTS: usize = 3;

/// The sums from which a new run gets its frame and its first step.
pub(super) fn open(summing: &mut Summing<'_>) -> Result<Global, Error> {
    let charter = summing.charter;
    summing.table.settle(Duration::ZERO, None);
    let chosen = charter.plan.step.is_none();
    let moments = chosen
        .then(|| insist(summing, Task::Moments, Arc::default()))
        .transpose()?;
    let mut global = Global::new(
        charter,
        moments
            .as_ref()
            .map(|(sum, share)| (Tally::split(sum).0, *share)),
    );
    brief(summing, &global);
    if chosen {
        let (sum, share) = insist(summing, Task::Score, global.model.as_bytes().into())?;
        global.calibrate(&Tally::split(&sum).1, share);
    }
    Ok(global)
}

pub(super) fn resume(
    summing: &mut Summing<'_>,
    mut progress: Progress,
    global: &Global,
) -> Progress {
    tracing::info!("resuming after round {}", progress.history.len());
    brief(summing, global);
    if progress.history.len() < summing.charter.plan.rounds as usize {
        // The round that was cut short may have been revealed.
        progress
            .standings
            .iter_mut()
            .for_each(|standing| standing.releases += 1);
    }
    if !progress.finished {
        summing.table.settle(summing.timeout, None);
    }
    progress
}

fn brief(summing: &mut Summing<'_>, global: &Global) {
    let frame = frame_to_bytes(&global.frame);
    summing.setting = setting(&summing.federation, summing.charter, &frame);
    (summing.table).brief(Packet::with(&Order::Frame, frame.into()));
}

/// A sum over all who are there, and its survivors' share of them.
fn insist(
    summing: &mut Summing<'_>,
    task: Task,
    numbers: Arc<[u8]>,
) -> Result<(Vec<i32>, f64), Error> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        let asked = summing.table.muster()?;
        match summing.sum(task, &asked, numbers.clone(), |_| 0)? {
            Ok(total) => {
                let share = total.share(summing.charter, &asked);
                return Ok((total.words, share));
            }
            Err(why) => last = why,
        }
    }
    Err(Error::run(format!("the run could not start: {last}")))
}
