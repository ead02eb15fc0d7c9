//! The global model of the algorithms in which clients take steps, and how a round's sum moves it.

use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::fixed_point::{Metrics, resolution};
use super::{Objective, Scaling};
use crate::bytes::{all_finite, decode};
use crate::config::{ClientId, Configuration};

use crate::{Algorithm, Error};

/// The first range leaves this many bits above a parameter's usual size.
const HEADROOM: i32 = 10;
/// With a fixed step, an objective of this many times the start's is a divergence at once.
const DIVERGENCE_FACTOR: f64 = 1e4;
/// Objectives on different clients' rows do not compare, except by so wide a margin.
const MARGIN: f64 = 2.0;
/// A rise by less than this share of the start's objective may be the rounding of `f32`.
const SLACK: f64 = 1e-6;
const MIN_STEP_SCALE: f64 = 1e-9;
const RANGES: std::ops::RangeInclusive<i32> = -90..=100;

/// What a round's clients are told beside the model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RoundConfig {
    #[serde(rename = "round")]
    pub number: u32,
    /// The size of a step.
    pub step: f64,
    /// A client whose loss is steeper than this takes more and smaller steps, to the same end.
    pub smoothness: f64,
    /// Updates lie within ± 2 to this power.
    pub range: i32,
}

impl RoundConfig {
    pub(crate) fn is_sound(&self) -> bool {
        self.step > 0.0 && self.smoothness > 0.0 && RANGES.contains(&self.range)
    }
}

/// What the next round's step size and range follow from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StepSizeController {
    smoothness: f64,
    /// A loss flattens as it is fitted, but stays as steep as before a little way off.
    #[serde(rename = "flattest")]
    min_smoothness: f64,
    /// The share of the usual step that is taken. It falls when the model swings to and fro.
    #[serde(rename = "caution")]
    step_scale: f64,
    range: i32,
    /// The worst objective that the starting model has had on any round's rows.
    #[serde(default)]
    baseline: f64,
    /// The objective of the model that is kept, and on whose rows.
    #[serde(default)]
    kept: Option<(f64, Vec<ClientId>)>,
}

#[derive(Clone)]
pub(crate) struct GlobalModel {
    pub model: Vec<f32>,
    /// SCAFFOLD's mean control variate. Empty for the others.
    pub control: Vec<f32>,
    last_change: Vec<f32>,
    /// The last model that was found to be no worse than the one before. Empty if there is none.
    pub kept: Vec<f32>,
    pub controller: StepSizeController,
}

impl GlobalModel {
    pub(crate) fn new(config: &Configuration, scaling: &Scaling) -> GlobalModel {
        let range = libm::ilogb(scaling.unit) + HEADROOM;
        GlobalModel {
            model: scaling.start(),
            control: vec![0.0; GlobalModel::control_length(config)],
            last_change: vec![0.0; config.parameters()],
            kept: Vec::new(),
            controller: StepSizeController {
                smoothness: 1.0,
                min_smoothness: 1.0,
                step_scale: 1.0,
                range: range.clamp(*RANGES.start(), *RANGES.end()),
                baseline: 0.0,
                kept: None,
            },
        }
    }

    /// Completes one from a checkpoint's vectors.
    pub(crate) fn restore(
        config: &Configuration,
        controller: StepSizeController,
        bytes: &[u8],
    ) -> Option<GlobalModel> {
        let parameters = config.parameters();
        let before_kept = 2 * parameters + GlobalModel::control_length(config);
        let kept = controller.kept.as_ref().map_or(0, |_| parameters);
        let mut model = decode(bytes, before_kept + kept)?;
        let global = GlobalModel {
            kept: model.split_off(before_kept),
            control: model.split_off(2 * parameters),
            last_change: model.split_off(parameters),
            model,
            controller,
        };
        global.round(config, 1, 1).is_sound().then_some(global)
    }

    pub(crate) fn vectors(&self) -> [&[u8]; 4] {
        [&self.model, &self.last_change, &self.control, &self.kept].map(|it| it.as_bytes())
    }

    pub(crate) fn control_length(config: &Configuration) -> usize {
        match config.plan.algorithm {
            Algorithm::Scaffold => config.parameters(),
            _ => 0,
        }
    }

    /// Takes the clients' first measure of how steep their losses are.
    pub(crate) fn calibrate(&mut self, metrics: &Metrics, share: f64) {
        self.controller.smoothness = (metrics.smoothness / share).max(1e-6);
        self.controller.min_smoothness = self.controller.smoothness / 4.0;
    }

    /// The noise of differential privacy is shared among `parties`.
    pub(crate) fn round(&self, config: &Configuration, number: u32, parties: usize) -> RoundConfig {
        let (plan, controller) = (&config.plan, &self.controller);
        RoundConfig {
            number,
            step: (plan.step).unwrap_or(controller.step_scale / controller.smoothness),
            smoothness: controller.smoothness,
            range: (plan.privacy).map_or(controller.range, |privacy| privacy.range(parties)),
        }
    }

    /// Whether the model, with this objective on the rows of `clients`, is worse than the kept one.
    pub(crate) fn has_risen(&self, objective: &Objective, clients: &[ClientId]) -> bool {
        let StepSizeController { baseline, kept, .. } = &self.controller;
        match kept {
            None => false,
            Some((kept, then)) if then == clients => objective.excess > kept + SLACK * baseline,
            Some((kept, _)) => {
                objective.excess > MARGIN * kept.max(objective.baseline).max(*baseline)
            }
        }
    }

    /// Takes the sum of a round's survivors. Returns the objective of the model that they were
    /// given, and whether their update counts. If not, the model is the kept one again.
    pub(crate) fn apply(
        &mut self,
        config: &Configuration,
        scaling: &Scaling,
        round: &RoundConfig,
        sum: &[i32],
        [survivors, selected]: [&[ClientId]; 2],
    ) -> Result<(Objective, bool), Error> {
        let (plan, (words, metrics)) = (&config.plan, Metrics::split(sum));
        let of_selected = config.share(survivors, selected);
        let of_all = config.share_of_all(survivors);
        let objective = Objective::new(config, &metrics, of_selected, scaling.weights(&self.model));
        self.controller.baseline = self.controller.baseline.max(objective.baseline);
        let mut worth = resolution(round.range) / of_selected;
        match (plan.privacy, plan.step) {
            (Some(_), Some(_)) => {}
            // The second half of the rounds averages their noise out.
            (Some(_), None) => {
                let late = round.number.saturating_sub(plan.rounds / 2).max(1);
                worth *= scaling.unit * 2.0 / f64::from(late + 1);
            }
            (None, Some(_)) => {
                let limit = DIVERGENCE_FACTOR * self.controller.baseline + objective.noise();
                if limit.is_nan() || objective.excess > limit {
                    return Err(diverged(config, round.number));
                }
            }
            (None, None) if metrics.diverged > 0 || self.has_risen(&objective, survivors) => {
                if metrics.diverged != 0 && self.controller.step_scale <= MIN_STEP_SCALE {
                    return Err(diverged(config, round.number));
                }
                self.undo();
                return Ok((objective, false));
            }
            (None, None) => {
                self.kept.clone_from(&self.model);
                self.controller.kept = Some((objective.excess, survivors.to_vec()));
            }
        }
        let total_step = round.step * config.steps() as f64;
        let [mut along, mut before, mut now] = [0.0; 3];
        for ((value, last), &word) in self.model.iter_mut().zip(&mut self.last_change).zip(words) {
            let (change, previous) = (f64::from(word) * worth, f64::from(*last));
            along += change * previous;
            before += previous * previous;
            now += change * change;
            (*value, *last) = ((f64::from(*value) + change) as f32, change as f32);
        }
        // All clients step equally far, so the change of their control variates follows from that
        // of the model, and needs no sum of its own.
        for (control, &word) in self.control.iter_mut().zip(words) {
            let old = f64::from(*control);
            *control = (old - of_all * (old + f64::from(word) * worth / total_step)) as f32;
        }
        if !(all_finite(&self.model) && all_finite(&self.control)) {
            return Err(diverged(config, round.number));
        }
        if plan.privacy.is_none() {
            let cosine = along / (before * now).sqrt();
            self.controller.adapt(&metrics, of_selected, cosine);
        }
        Ok((objective, true))
    }

    fn undo(&mut self) {
        if !self.kept.is_empty() {
            self.model.clone_from(&self.kept);
        }
        self.last_change.fill(0.0);
        self.controller.step_scale = (0.5 * self.controller.step_scale).max(MIN_STEP_SCALE);
    }
}

impl StepSizeController {
    /// `cosine` is that of the angle between the last two changes, or NaN.
    fn adapt(&mut self, metrics: &Metrics, share: f64, cosine: f64) {
        self.smoothness = (metrics.smoothness / share)
            .max(self.smoothness / 1.5)
            .max(self.min_smoothness);
        if cosine < -0.5 {
            self.step_scale = (self.step_scale * 0.7).max(MIN_STEP_SCALE);
        } else if cosine > 0.3 {
            self.step_scale = (self.step_scale * 1.1).min(1.0);
        }
        self.range += match metrics {
            Metrics { clipped: 1.., .. } => 8,
            Metrics { large: 1.., .. } => 3,
            Metrics { fair: 0, .. } => -3,
            _ => 0,
        };
        self.range = self.range.clamp(*RANGES.start(), *RANGES.end());
    }
}

pub(crate) fn diverged(config: &Configuration, round: u32) -> Error {
    let remedy = match config.plan.step {
        Some(_) => "give a smaller --step, or none",
        None => "give fewer --local-steps, a larger --l2, or another --algorithm",
    };
    Error::unrecoverable(format!("training diverged in round {round}; {remedy}"))
}
