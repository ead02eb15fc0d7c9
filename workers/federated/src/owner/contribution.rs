//! An owner's vector for one sum, before the masks of that sum.

use rand::Rng;
use zerocopy::IntoBytes;

use super::memory::Memory;
use super::session::Seated;
use super::{Stop, breach};
use crate::bytes::{doubles, floats};
use crate::charter::Charter;
use crate::learning::{
    Exact, Local, Pace, PrivateScales, Scaling, Tally, moments, probe, probe_words, quantise, votes,
};
use crate::message::{Account, Sum, Task};
use crate::random::seeded;
use crate::secure::mask_with_cohort;
use crate::{Error, Privacy};

/// An owner's rows, once there is a scaling.
pub(super) struct Fitting<'a> {
    pub scaling: &'a Scaling,
    pub exact: &'a Exact<'a>,
    /// If the algorithm has local steps.
    pub local: Option<Local<'a>>,
}

/// What came with a task: numbers in the frame, or others.
pub(super) struct Given {
    framed: Vec<f32>,
    numbers: Vec<f64>,
    idle: bool,
}

impl Given {
    pub(super) fn read(
        charter: &Charter,
        task: &Task,
        account: Account,
        bytes: &[u8],
    ) -> Option<Given> {
        let (single, double) = task.numbers(charter);
        let (framed, numbers) = bytes.split_at_checked(4 * single)?;
        Some(Given {
            framed: floats(framed, single)?,
            numbers: doubles(numbers, double)?,
            idle: account.idle,
        })
    }

    /// The model of a round.
    pub(super) fn point(&self, charter: &Charter, scaling: &Scaling) -> Vec<f64> {
        match self.framed.get(..charter.parameters()) {
            Some(model) => scaling.point(model),
            None => self.numbers[..charter.parameters()].to_vec(),
        }
    }
}

pub(super) fn contribution(
    seated: &Seated<'_>,
    fitting: Option<&mut Fitting<'_>>,
    memory: &mut Memory,
    sum: &Sum,
    given: &Given,
) -> Result<Vec<i32>, Stop> {
    let Seated { charter, seat, .. } = *seated;
    let share_of = |seats: &[_]| charter.weight([seat]) / charter.weight(seats.iter().copied());
    let (share, numbers) = (share_of(&sum.asked), &given.numbers);
    let words = match (&sum.task, fitting, charter.plan.privacy) {
        (Task::Moments, ..) => moments(charter, seated.rows, numbers, share)?,
        (Task::Votes, _, Some(privacy)) => {
            let length = privacy.clip * PrivateScales::vote_length(charter);
            let votes = votes(charter, seated.rows, numbers).into_iter();
            let mut votes: Vec<_> = votes.map(|vote| (vote * length) as f32).collect();
            release(seated, memory, sum, &privacy, &mut votes, share).0
        }
        (Task::Score, Some(fitting), _) => {
            (fitting.exact.score(numbers, share)).append_to(Vec::new())
        }
        (Task::Probe { .. }, ..) if given.idle => {
            Tally::default().append_to(vec![0; probe_words(charter)])
        }
        (Task::Probe { cohort, .. }, Some(Fitting { scaling, exact, .. }), _) => {
            let mut words = probe(charter, exact, scaling, numbers, share_of(&cohort.seats));
            if charter.plan.secure {
                let context = cohort.context(&seated.setting, numbers.as_bytes());
                mask_with_cohort(
                    &mut memory.keyring,
                    charter,
                    seat,
                    cohort,
                    &context,
                    &mut words,
                )
                .map_err(|why| breach(&why))?;
            }
            Tally::default().append_to(words)
        }
        (
            Task::Smoothness,
            Some(Fitting {
                local: Some(local), ..
            }),
            _,
        ) => (local.score(&given.framed, share)?).append_to(Vec::new()),
        (
            Task::Round(pace),
            Some(Fitting {
                local: Some(local), ..
            }),
            None,
        ) => update(charter, local, memory, pace, &given.framed, share)?,
        (
            Task::Round(pace),
            Some(Fitting {
                local: Some(local),
                scaling,
                ..
            }),
            Some(privacy),
        ) => {
            let (mut update, tally) = local.descend_safely(&given.framed, pace)?;
            (update.iter_mut())
                .for_each(|value| *value = (f64::from(*value) / scaling.unit) as f32);
            let (words, is_shortened) = release(seated, memory, sum, &privacy, &mut update, share);
            let round = pace.round;
            if is_shortened {
                memory.shortened += 1;
                let clip = privacy.clip;
                tracing::info!("round {round}: the update was shortened to --dp-clip {clip}");
            }
            if tally.diverged > 0 {
                tracing::warn!(
                    "round {round}: the steps diverged, so only noise is sent; the step is too large"
                );
            }
            words
        }
        _ => return Err(breach("it sent a model before its scaling")),
    };
    Ok(words)
}

/// `numbers` is the model, followed by SCAFFOLD's mean control variate.
fn update(
    charter: &Charter,
    local: &mut Local<'_>,
    memory: &mut Memory,
    pace: &Pace,
    numbers: &[f32],
    share: f64,
) -> Result<Vec<i32>, Error> {
    let (model, mean_variate) = numbers.split_at(charter.parameters());
    let correction = memory.variate.correction(mean_variate);
    let (mut update, mut tally) = local.descend(model, &correction, pace, share)?;
    // It is the same in every round, so sums over different owners give each one's, and with it the
    // shares of two classes. Rounds need only its size.
    tally.baseline = share * libm::exp2(libm::log2(tally.baseline / share).ceil());
    let words = quantise(&mut update, share, pace.range, &mut tally);
    if tally.clipped > 0 {
        tracing::warn!(
            "round {}: {} values of the update were clipped to ±2^{}",
            pace.round,
            tally.clipped,
            pace.range
        );
    }
    if !correction.is_empty() {
        let horizon = pace.step * charter.steps() as f64;
        (memory.variate).propose(pace.round, &correction, &update, horizon);
    }
    Ok(tally.append_to(words))
}

/// Clips a vector, adds noise, and counts the cost. Also says whether it was too long.
fn release(
    seated: &Seated<'_>,
    memory: &mut Memory,
    sum: &Sum,
    privacy: &Privacy,
    vector: &mut [f32],
    share: f64,
) -> (Vec<i32>, bool) {
    let plan = &seated.charter.plan;
    memory.releases = memory.releases.saturating_add(1);
    let mut repeatable = seeded("noise", &[plan.seed, sum.serial, seated.seat.0.into()]);
    let rng: &mut dyn Rng = match seated.owner.script {
        Some(_) => &mut repeatable,
        None => &mut rand::rng(),
    };
    let crowd = plan.crowd(sum.asked.len());
    let is_shortened = privacy.blur(vector, crowd, rng);
    let words = quantise(vector, share, privacy.range(crowd), &mut Tally::default());
    // ε covers only the noisy vector, so the tally says nothing.
    (Tally::default().append_to(words), is_shortened)
}
