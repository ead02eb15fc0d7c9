//! An owner's vector for one sum, before any mask.

use rand::Rng;

use super::memory::Memory;
use super::session::Seated;
use crate::Error;
use crate::learning::{Local, Pace, Tally, moments, quantise};
use crate::message::{Sum, Task};
use crate::random::seeded;

/// `numbers` is the model, followed for a round by SCAFFOLD's mean control variate.
pub(super) fn contribution(
    seated: &Seated<'_>,
    local: Option<&mut Local<'_>>,
    memory: &mut Memory,
    sum: &Sum,
    numbers: &[f32],
) -> Result<Vec<i32>, Error> {
    let Seated { charter, seat, .. } = *seated;
    let share = charter.weight([seat]) / charter.weight(sum.asked.iter().copied());
    match (sum.task, local) {
        (Task::Moments, _) => moments(charter, seated.rows, share),
        (Task::Score, Some(local)) => Ok(local.score(numbers, share)?.append_to(Vec::new())),
        (Task::Round(pace), Some(local)) => update(
            seated,
            local,
            memory,
            &pace,
            sum.asked.len(),
            numbers,
            share,
        ),
        (_, None) => Err(Error::run("the coordinator sent a model before its frame")),
    }
}

fn update(
    seated: &Seated<'_>,
    local: &mut Local<'_>,
    memory: &mut Memory,
    pace: &Pace,
    asked: usize,
    numbers: &[f32],
    share: f64,
) -> Result<Vec<i32>, Error> {
    let (charter, plan, round) = (seated.charter, &seated.charter.plan, pace.round);
    let (model, mean_variate) = numbers.split_at(charter.parameters());
    let correction = memory.variate.correction(mean_variate);
    let (mut update, mut tally) = local.descend(model, &correction, pace, share)?;
    memory.releases += 1;
    let mut range = pace.range;
    if let Some(privacy) = plan.privacy {
        seated.owner.demands.check_spending(plan, memory.releases)?;
        let mut repeatable = seeded("noise", &[plan.seed, round.into(), seated.seat.0.into()]);
        let rng: &mut dyn Rng = if seated.owner.script.is_some() {
            &mut repeatable
        } else {
            &mut rand::rng()
        };
        let threshold = plan.threshold(asked);
        if privacy.blur(&mut update, threshold, rng) {
            memory.shortened += 1;
            tracing::info!(
                "round {round}: the update was shortened to --dp-clip {}",
                privacy.clip
            );
        }
        if tally.diverged > 0 {
            tracing::warn!(
                "round {round}: the steps diverged, so only noise is sent; the step is too large"
            );
        }
        range = privacy.range(threshold);
    }
    let words = quantise(&mut update, share, range, &mut tally);
    if tally.clipped > 0 {
        tracing::warn!(
            "round {round}: {} values of the update were clipped to ±2^{range}",
            tally.clipped
        );
    }
    if !correction.is_empty() {
        memory.variate.propose(
            round,
            &correction,
            &update,
            pace.step * charter.steps() as f64,
        );
    }
    // ε covers only the noisy update.
    let tally = if plan.privacy.is_some() {
        Tally::default()
    } else {
        tally
    };
    Ok(tally.append_to(words))
}
