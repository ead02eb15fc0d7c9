//! A client's vector for one sum, before the masks of that sum.

use rand::Rng;
use wiresum_collective::Endpoint;
use zerocopy::IntoBytes;

use super::error::{SessionError, violation};
use super::settings::Client;
use super::state::ClientState;
use crate::bytes::{Digest, doubles, floats};
use crate::config::{ClientId, Configuration};
use crate::data::Rows;
use crate::learning::{
    Evaluator, LocalTrainer, Metrics, PrivateScales, RoundConfig, Scaling, derivatives_len,
    local_derivatives, moments, quantise, votes,
};
use crate::protocol::{Aggregation, Participation, Task};
use crate::random::seeded;
use crate::secure::mask_with_cohort;
use crate::{Error, Privacy};

/// What stays the same throughout a federation.
pub(super) struct Membership<'a> {
    pub client: &'a Client,
    pub config: &'a Configuration,
    pub rows: &'a Rows,
    pub id: ClientId,
    pub setup_digest: Digest,
    pub federation: Digest,
    pub endpoint: Endpoint,
}

/// A client's rows, once there is a scaling.
pub(super) struct ScaledData<'a> {
    pub scaling: &'a Scaling,
    pub evaluator: &'a Evaluator<'a>,
    /// If the algorithm has local steps.
    pub trainer: Option<LocalTrainer<'a>>,
}

/// What came with a task: numbers in the frame, or others.
pub(super) struct TaskInput {
    framed: Vec<f32>,
    numbers: Vec<f64>,
    idle: bool,
}

impl TaskInput {
    pub(super) fn read(
        config: &Configuration,
        task: &Task,
        participation: Participation,
        bytes: &[u8],
    ) -> Option<TaskInput> {
        let (single, double) = task.numbers(config);
        let (framed, numbers) = bytes.split_at_checked(4 * single)?;
        Some(TaskInput {
            framed: floats(framed, single)?,
            numbers: doubles(numbers, double)?,
            idle: participation.idle,
        })
    }

    /// The model of a round.
    pub(super) fn point(&self, config: &Configuration, scaling: &Scaling) -> Vec<f64> {
        match self.framed.get(..config.parameters()) {
            Some(model) => scaling.point(model),
            None => self.numbers[..config.parameters()].to_vec(),
        }
    }
}

pub(super) fn contribution(
    membership: &Membership<'_>,
    data: Option<&mut ScaledData<'_>>,
    state: &mut ClientState,
    sum: &Aggregation,
    input: &TaskInput,
) -> Result<Vec<i32>, SessionError> {
    let Membership { config, id, .. } = *membership;
    let share_of = |ids: &[_]| config.weight([id]) / config.weight(ids.iter().copied());
    let (share, numbers) = (share_of(&sum.selected), &input.numbers);
    let words = match (&sum.task, data, config.plan.privacy) {
        (Task::Moments, ..) => moments(config, membership.rows, numbers, share)?,
        (Task::Votes, _, Some(privacy)) => {
            let length = privacy.clip * PrivateScales::vote_length(config);
            let votes = votes(config, membership.rows, numbers).into_iter();
            let mut votes: Vec<_> = votes.map(|vote| (vote * length) as f32).collect();
            release(membership, state, sum, &privacy, &mut votes, share).0
        }
        (Task::Score, Some(data), _) => {
            (data.evaluator.score(numbers, share)).append_to(Vec::new())
        }
        (Task::Derivatives { .. }, ..) if input.idle => {
            Metrics::default().append_to(vec![0; derivatives_len(config)])
        }
        (
            Task::Derivatives { cohort, .. },
            Some(ScaledData {
                scaling, evaluator, ..
            }),
            _,
        ) => {
            let mut words =
                local_derivatives(config, evaluator, scaling, numbers, share_of(&cohort.ids));
            if config.plan.secure {
                let context = cohort.context(&membership.setup_digest, numbers.as_bytes());
                mask_with_cohort(&mut state.keyring, config, id, cohort, &context, &mut words)
                    .map_err(|why| violation(&why))?;
            }
            Metrics::default().append_to(words)
        }
        (
            Task::Smoothness,
            Some(ScaledData {
                trainer: Some(trainer),
                ..
            }),
            _,
        ) => (trainer.score(&input.framed, share)?).append_to(Vec::new()),
        (
            Task::Round(round_config),
            Some(ScaledData {
                trainer: Some(trainer),
                ..
            }),
            None,
        ) => update(config, trainer, state, round_config, &input.framed, share)?,
        (
            Task::Round(round_config),
            Some(ScaledData {
                trainer: Some(trainer),
                scaling,
                ..
            }),
            Some(privacy),
        ) => {
            let (mut update, metrics) =
                trainer.train_with_backtracking(&input.framed, round_config)?;
            (update.iter_mut())
                .for_each(|value| *value = (f64::from(*value) / scaling.unit) as f32);
            let (words, is_clipped) = release(membership, state, sum, &privacy, &mut update, share);
            let round = round_config.round;
            if is_clipped {
                state.clipped_updates += 1;
                let clip = privacy.clip;
                tracing::info!("round {round}: the update was shortened to --dp-clip {clip}");
            }
            if metrics.diverged > 0 {
                tracing::warn!(
                    "round {round}: the steps diverged, so only noise is sent; the step is too large"
                );
            }
            words
        }
        _ => return Err(violation("it sent a model before its scaling")),
    };
    Ok(words)
}

/// `numbers` is the model, followed by SCAFFOLD's mean control variate.
fn update(
    config: &Configuration,
    trainer: &mut LocalTrainer<'_>,
    state: &mut ClientState,
    round_config: &RoundConfig,
    numbers: &[f32],
    share: f64,
) -> Result<Vec<i32>, Error> {
    let (model, mean_variate) = numbers.split_at(config.parameters());
    let correction = state.variate.correction(mean_variate);
    let (mut update, mut metrics) = trainer.train(model, &correction, round_config, share)?;
    // It is the same in every round, so sums over different clients give each one's, and with it the
    // shares of two classes. Rounds need only its size.
    metrics.baseline = share * libm::exp2(libm::log2(metrics.baseline / share).ceil());
    let words = quantise(&mut update, share, round_config.range, &mut metrics);
    if metrics.clipped > 0 {
        tracing::warn!(
            "round {}: {} values of the update were clipped to ±2^{}",
            round_config.round,
            metrics.clipped,
            round_config.range
        );
    }
    if !correction.is_empty() {
        let total_step = round_config.step * config.steps() as f64;
        (state.variate).propose(round_config.round, &correction, &update, total_step);
    }
    Ok(metrics.append_to(words))
}

/// Clips a vector, adds noise, and counts the cost. Also says whether it was too long.
fn release(
    membership: &Membership<'_>,
    state: &mut ClientState,
    sum: &Aggregation,
    privacy: &Privacy,
    vector: &mut [f32],
    share: f64,
) -> (Vec<i32>, bool) {
    let plan = &membership.config.plan;
    state.releases = state.releases.saturating_add(1);
    let mut repeatable = seeded("noise", &[plan.seed, sum.serial, membership.id.0.into()]);
    let rng: &mut dyn Rng = match membership.client.dropout {
        Some(_) => &mut repeatable,
        None => &mut rand::rng(),
    };
    let noise_parties = plan.noise_parties(sum.selected.len());
    let is_clipped = privacy.clip_and_add_noise(vector, noise_parties, rng);
    let words = quantise(
        vector,
        share,
        privacy.range(noise_parties),
        &mut Metrics::default(),
    );
    // ε covers only the noisy vector, so the tally says nothing.
    (Metrics::default().append_to(words), is_clipped)
}
