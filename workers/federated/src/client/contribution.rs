//! A client's vector for one sum, before the masks of that sum.

use rand::Rng;

use zerocopy::IntoBytes;

use super::error::{SessionError, violation};
use super::settings::Client;
use super::state::ClientState;
use crate::bytes::{Digest, decode};
use crate::config::{ClientId, Configuration};
use crate::data::Rows;
use crate::learning::{
    Evaluator, LocalTrainer, Metrics, PrivateScales, RoundConfig, Scaling, derivatives,
    derivatives_len, moments, quantise, votes,
};
use crate::protocol::{Aggregation, Task};
use crate::random::seeded;

use crate::{Error, Privacy};

/// A client as one of a federation: all that it makes its vectors from.
pub(super) struct Contributor<'a> {
    pub client: &'a Client,
    pub config: &'a Configuration,
    pub rows: &'a Rows,
    pub id: ClientId,
    pub setup_digest: Digest,
    pub state: &'a mut ClientState,
}

/// A client's rows, once there is a scaling.
pub(super) struct ScaledData<'a> {
    pub scaling: &'a Scaling,
    pub evaluator: &'a Evaluator<'a>,
    /// If the algorithm has local steps.
    pub trainer: Option<LocalTrainer<'a>>,
}

/// What came with a task: standardised numbers, or others.
pub(super) struct TaskInput {
    standardised: Vec<f32>,
    numbers: Vec<f64>,
    idle: bool,
}

impl TaskInput {
    pub(super) fn read(
        config: &Configuration,
        task: &Task,
        idle: bool,
        bytes: &[u8],
    ) -> Option<TaskInput> {
        let (single, double) = task.numbers(config);
        let (standardised, numbers) = bytes.split_at_checked(4 * single)?;
        Some(TaskInput {
            standardised: decode(standardised, single)?,
            numbers: decode(numbers, double)?,
            idle,
        })
    }

    /// The model of a round.
    pub(super) fn point(&self, config: &Configuration, scaling: &Scaling) -> Vec<f64> {
        match self.standardised.get(..config.parameters()) {
            Some(model) => scaling.point(model),
            None => self.numbers[..config.parameters()].to_vec(),
        }
    }
}

impl Contributor<'_> {
    pub(super) fn vector(
        &mut self,
        data: Option<&mut ScaledData<'_>>,
        sum: &Aggregation,
        input: &TaskInput,
    ) -> Result<Vec<i32>, SessionError> {
        let Contributor { config, id, .. } = *self;
        let (share, numbers) = (config.share(&[id], &sum.selected), &input.numbers);
        let too_early = || violation("it sent a model before its scaling");
        Ok(match (&sum.task, data, config.plan.privacy) {
            (Task::Moments, ..) => moments(config, self.rows, numbers, share)?,
            (Task::Votes, _, Some(privacy)) => {
                let length = privacy.clip * PrivateScales::vote_length(config);
                let votes = votes(config, self.rows, numbers).into_iter();
                let mut votes: Vec<_> = votes.map(|vote| (vote * length) as f32).collect();
                self.release(sum, &privacy, &mut votes, share).0
            }
            (Task::Score, Some(data), _) => data.evaluator.score(numbers, share).to_words(),
            (Task::Derivatives { .. }, ..) if input.idle => {
                Metrics::default().append_to(vec![0; derivatives_len(config)])
            }
            (Task::Derivatives { cohort, .. }, Some(data), _) => {
                let share = config.share(&[id], &cohort.ids);
                let mut words = derivatives(config, data.evaluator, data.scaling, numbers, share);
                if config.plan.secure {
                    let context = cohort.context(&self.setup_digest, numbers.as_bytes());
                    let masked =
                        cohort.mask(&mut self.state.keyring, config, id, &context, &mut words);
                    masked.map_err(|why| violation(&why))?;
                }
                Metrics::default().append_to(words)
            }
            (Task::Smoothness, Some(data), _) => {
                let trainer = data.trainer.as_mut().ok_or_else(too_early)?;
                trainer.score(&input.standardised, share)?.to_words()
            }
            (Task::Round(round), Some(data), privacy) => {
                let trainer = data.trainer.as_mut().ok_or_else(too_early)?;
                let Some(privacy) = privacy else {
                    return Ok(self.update(trainer, round, &input.standardised, share)?);
                };
                let (mut update, metrics) = trainer.train_safely(&input.standardised, round)?;
                (update.iter_mut())
                    .for_each(|it| *it = (f64::from(*it) / data.scaling.unit) as f32);
                let (words, is_clipped) = self.release(sum, &privacy, &mut update, share);
                let (round, clip) = (round.number, privacy.clip);
                if is_clipped {
                    self.state.clipped_updates += 1;
                    tracing::info!("round {round}: the update was clipped to --dp-clip {clip}");
                }
                if metrics.diverged > 0 {
                    tracing::warn!(
                        "round {round}: the steps diverged, so only noise is sent; the step is too large"
                    );
                }
                words
            }
            _ => return Err(too_early()),
        })
    }

    /// `numbers` is the model, followed by SCAFFOLD's mean control variate.
    fn update(
        &mut self,
        trainer: &mut LocalTrainer<'_>,
        round: &RoundConfig,
        numbers: &[f32],
        share: f64,
    ) -> Result<Vec<i32>, Error> {
        let (model, mean_variate) = numbers.split_at(self.config.parameters());
        let correction = self.state.variate.correction(mean_variate);
        let (mut update, mut metrics) = trainer.train(model, &correction, round, share)?;
        // It is the same in every round, so sums over different clients give each one's, and with
        // it the shares of two classes. Rounds need only its size.
        metrics.baseline = share * libm::exp2(libm::log2(metrics.baseline / share).ceil());
        let words = quantise(&mut update, share, round.range, &mut metrics);
        let (number, clipped, range) = (round.number, metrics.clipped, round.range);
        if clipped > 0 {
            tracing::warn!(
                "round {number}: {clipped} values of the update were clipped to ±2^{range}"
            );
        }
        if !correction.is_empty() {
            let steps = round.step * self.config.steps() as f64;
            (self.state.variate).propose(number, &correction, &update, steps);
        }
        Ok(metrics.append_to(words))
    }

    /// Clips a vector, adds noise, and counts the cost. Also says whether it was too long.
    fn release(
        &mut self,
        sum: &Aggregation,
        privacy: &Privacy,
        vector: &mut [f32],
        share: f64,
    ) -> (Vec<i32>, bool) {
        let plan = &self.config.plan;
        self.state.releases = self.state.releases.saturating_add(1);
        let mut repeatable = seeded("noise", &[plan.seed, sum.serial, self.id.0.into()]);
        let rng: &mut dyn Rng = match self.client.dropout {
            Some(_) => &mut repeatable,
            None => &mut rand::rng(),
        };
        let parties = plan.noise_parties(sum.selected.len());
        let is_clipped = privacy.clip_and_add_noise(vector, parties, rng);
        let range = privacy.range(parties);
        let words = quantise(vector, share, range, &mut Metrics::default());
        // ε covers only the noisy vector, so the metrics say nothing.
        (Metrics::default().append_to(words), is_clipped)
    }
}
