//! The shared model of the algorithms in which owners take steps, and how a round's sum moves it.

use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use super::words::{Tally, resolution};
use super::{Objective, Scaling};
use crate::bytes::floats;
use crate::charter::{Charter, Seat};
use crate::error::ensure;
use crate::{Algorithm, Error};

/// The first range leaves this many bits above a parameter's usual size.
const HEADROOM: i32 = 10;
/// With a fixed step, an objective of this many times the start's is a divergence at once.
const RUNAWAY: f64 = 1e4;
/// Objectives on different owners' rows do not compare, except by so wide a margin.
const MARGIN: f64 = 2.0;
/// A rise by less than this share of the start's objective may be the rounding of `f32`.
const SLACK: f64 = 1e-6;
const LEAST_CAUTION: f64 = 1e-9;
pub(crate) const RANGES: std::ops::RangeInclusive<i32> = -90..=100;

/// What a round's owners are told beside the model.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pace {
    pub round: u32,
    /// The size of a step.
    pub step: f64,
    /// An owner whose loss is steeper than this takes more and smaller steps, to the same end.
    pub smoothness: f64,
    /// Updates lie within ± 2 to this power.
    pub range: i32,
}

impl Pace {
    pub(crate) fn is_sound(&self) -> bool {
        self.step > 0.0 && self.smoothness > 0.0 && RANGES.contains(&self.range)
    }
}

/// What the next round's pace follows from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tuning {
    smoothness: f64,
    /// A loss flattens as it is fitted, but stays as steep as before a little way off.
    flattest: f64,
    /// The share of the usual step that is taken. It falls when the model swings to and fro.
    caution: f64,
    range: i32,
    /// The worst objective that the starting model has had on any round's rows.
    #[serde(default)]
    baseline: f64,
    /// The objective of the model that is kept, and on whose rows.
    #[serde(default)]
    kept: Option<(f64, Vec<Seat>)>,
}

#[derive(Clone)]
pub(crate) struct Global {
    pub model: Vec<f32>,
    /// SCAFFOLD's mean control variate. Empty for the others.
    pub control: Vec<f32>,
    pub last_change: Vec<f32>,
    /// The last model that was found to be no worse than the one before. Empty if there is none.
    pub kept: Vec<f32>,
    pub tuning: Tuning,
}

impl Global {
    pub(crate) fn new(charter: &Charter, scaling: &Scaling) -> Global {
        let range = libm::ilogb(scaling.unit) + HEADROOM;
        Global {
            model: scaling.start(),
            control: vec![0.0; Global::control_length(charter)],
            last_change: vec![0.0; charter.parameters()],
            kept: Vec::new(),
            tuning: Tuning {
                smoothness: 1.0,
                flattest: 1.0,
                caution: 1.0,
                range: range.clamp(*RANGES.start(), *RANGES.end()),
                baseline: 0.0,
                kept: None,
            },
        }
    }

    /// Completes one from a checkpoint's vectors.
    pub(crate) fn restore(charter: &Charter, tuning: Tuning, bytes: &[u8]) -> Option<Global> {
        let parameters = charter.parameters();
        let before_kept = 2 * parameters + Global::control_length(charter);
        let kept = tuning.kept.as_ref().map_or(0, |_| parameters);
        let mut model = floats(bytes, before_kept + kept)?;
        let global = Global {
            kept: model.split_off(before_kept),
            control: model.split_off(2 * parameters),
            last_change: model.split_off(parameters),
            model,
            tuning,
        };
        global.pace(charter, 1, 1).is_sound().then_some(global)
    }

    pub(crate) fn vectors(&self) -> [&[u8]; 4] {
        [&self.model, &self.last_change, &self.control, &self.kept].map(|it| it.as_bytes())
    }

    pub(crate) fn control_length(charter: &Charter) -> usize {
        match charter.plan.algorithm {
            Algorithm::Scaffold => charter.parameters(),
            _ => 0,
        }
    }

    /// Takes the owners' first measure of how steep their losses are.
    pub(crate) fn calibrate(&mut self, tally: &Tally, share: f64) {
        self.tuning.smoothness = (tally.smoothness / share).max(1e-6);
        self.tuning.flattest = self.tuning.smoothness / 4.0;
    }

    pub(crate) fn pace(&self, charter: &Charter, round: u32, threshold: usize) -> Pace {
        let Tuning {
            smoothness,
            caution,
            range,
            ..
        } = self.tuning;
        Pace {
            round,
            step: charter.plan.step.unwrap_or(caution / smoothness),
            smoothness,
            range: charter
                .plan
                .privacy
                .map_or(range, |privacy| privacy.range(threshold)),
        }
    }

    /// Whether the model, with this objective on the rows of `owners`, is worse than the kept one.
    pub(crate) fn has_risen(&self, objective: &Objective, owners: &[Seat]) -> bool {
        let Tuning { baseline, kept, .. } = &self.tuning;
        kept.as_ref()
            .is_some_and(|(kept, then)| match then == owners {
                true => objective.excess > kept + SLACK * baseline,
                false => objective.excess > MARGIN * kept.max(objective.baseline).max(*baseline),
            })
    }

    /// Takes the sum of a round's survivors. Returns the objective of the model that they were
    /// given, and whether their update counts. If not, the model is the kept one again.
    pub(crate) fn apply(
        &mut self,
        charter: &Charter,
        scaling: &Scaling,
        pace: &Pace,
        sum: &[i32],
        [survivors, asked]: [&[Seat]; 2],
    ) -> Result<(Objective, bool), Error> {
        let (plan, (words, tally)) = (&charter.plan, Tally::split(sum));
        let weight = charter.weight(survivors.iter().copied());
        let (of_asked, of_all) = (
            weight / charter.weight(asked.iter().copied()),
            weight / charter.weight(charter.seats()),
        );
        let objective = Objective::new(charter, &tally, of_asked, scaling.weights(&self.model));
        self.tuning.baseline = self.tuning.baseline.max(objective.baseline);
        let mut worth = resolution(pace.range) / of_asked;
        match (plan.privacy, plan.step) {
            (Some(_), Some(_)) => {}
            // The second half of the rounds averages their noise out.
            (Some(_), None) => {
                let late = pace.round.saturating_sub(plan.rounds / 2).max(1);
                worth *= scaling.unit * 2.0 / f64::from(late + 1);
            }
            (None, Some(_)) => {
                let limit = RUNAWAY * self.tuning.baseline + objective.noise();
                ensure!(
                    objective.excess <= limit,
                    hopeless,
                    "{}",
                    diverged(charter, pace.round)
                );
            }
            (None, None) if tally.diverged > 0 || self.has_risen(&objective, survivors) => {
                ensure!(
                    tally.diverged == 0 || self.tuning.caution > LEAST_CAUTION,
                    hopeless,
                    "{}",
                    diverged(charter, pace.round)
                );
                self.undo();
                return Ok((objective, false));
            }
            (None, None) => {
                self.kept.clone_from(&self.model);
                self.tuning.kept = Some((objective.excess, survivors.to_vec()));
            }
        }
        let horizon = pace.step * charter.steps() as f64;
        let [mut along, mut before, mut now] = [0.0; 3];
        for ((value, last), &word) in self.model.iter_mut().zip(&mut self.last_change).zip(words) {
            let (change, previous) = (f64::from(word) * worth, f64::from(*last));
            (along, before, now) = (
                along + change * previous,
                before + previous * previous,
                now + change * change,
            );
            (*value, *last) = ((f64::from(*value) + change) as f32, change as f32);
        }
        // All owners step equally far, so the change of their control variates follows from that
        // of the model, and needs no sum of its own.
        for (control, &word) in self.control.iter_mut().zip(words) {
            let old = f64::from(*control);
            *control = (old - of_all * (old + f64::from(word) * worth / horizon)) as f32;
        }
        let finite = self
            .model
            .iter()
            .chain(&self.control)
            .fold(true, |all, v| all & v.is_finite());
        ensure!(finite, hopeless, "{}", diverged(charter, pace.round));
        if plan.privacy.is_none() {
            let cosine = along / (before * now).sqrt();
            self.tuning.adapt(&tally, of_asked, cosine);
        }
        Ok((objective, true))
    }

    fn undo(&mut self) {
        if !self.kept.is_empty() {
            self.model.clone_from(&self.kept);
        }
        self.last_change.fill(0.0);
        self.tuning.caution = (0.5 * self.tuning.caution).max(LEAST_CAUTION);
    }
}

impl Tuning {
    /// `cosine` is that of the angle between the last two changes, or NaN.
    fn adapt(&mut self, tally: &Tally, share: f64, cosine: f64) {
        self.smoothness = (tally.smoothness / share)
            .max(self.smoothness / 1.5)
            .max(self.flattest);
        if cosine < -0.5 {
            self.caution = (self.caution * 0.7).max(LEAST_CAUTION);
        } else if cosine > 0.3 {
            self.caution = (self.caution * 1.1).min(1.0);
        }
        self.range += match tally {
            Tally { clipped: 1.., .. } => 8,
            Tally { large: 1.., .. } => 3,
            Tally { fair: 0, .. } => -3,
            _ => 0,
        };
        self.range = self.range.clamp(*RANGES.start(), *RANGES.end());
    }
}

pub(crate) fn diverged(charter: &Charter, round: u32) -> String {
    let remedy = match charter.plan.step {
        Some(_) => "give a smaller --step, or none",
        None => "give fewer --local-steps, a larger --l2, or another --algorithm",
    };
    format!("training diverged in round {round}; {remedy}")
}
