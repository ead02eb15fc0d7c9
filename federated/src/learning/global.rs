//! The shared model, and how a round's sum moves it.

use serde::{Deserialize, Serialize};
use wiresum_workers::local::Frame;

use super::moments::{Start, start};
use super::words::{Tally, resolution};
use crate::charter::Charter;
use crate::error::ensure;
use crate::{Algorithm, Error};

/// The first range leaves this many bits above a parameter's usual size.
const HEADROOM: i32 = 10;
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
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tuning {
    smoothness: f64,
    /// A loss flattens as it is fitted, but stays as steep as before a little way off.
    flattest: f64,
    /// The share of the usual step that is taken. It falls when the model swings to and fro.
    caution: f64,
    range: i32,
}

#[derive(Clone)]
pub(crate) struct Global {
    pub frame: Frame,
    pub model: Vec<f32>,
    /// SCAFFOLD's mean control variate. Empty for the others.
    pub control: Vec<f32>,
    pub last_change: Vec<f32>,
    pub tuning: Tuning,
}

impl Global {
    /// `moments` is their sum and its owners' share, unless the features stay raw.
    pub(crate) fn new(charter: &Charter, moments: Option<(&[i32], f64)>) -> Global {
        let raw = || Start {
            frame: Frame::raw(charter.columns.features),
            bias: 0.0,
            unit: 1.0,
        };
        let Start { frame, bias, unit } =
            moments.map_or_else(raw, |(sum, share)| start(charter, sum, share));
        let zeros = vec![0.0; charter.parameters()];
        let mut model = zeros.clone();
        model[zeros.len() - charter.outputs()..].fill(bias);
        Global {
            frame,
            model,
            control: vec![0.0; Global::control_length(charter)],
            last_change: zeros,
            tuning: Tuning {
                smoothness: 1.0,
                flattest: 1.0,
                caution: 1.0,
                range: (libm::ilogb(unit) + HEADROOM).clamp(*RANGES.start(), *RANGES.end()),
            },
        }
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

    /// Takes a round's sum. Its owners have `of_asked` of the weight of those who were asked, and
    /// `of_all` of everyone's.
    pub(crate) fn apply(
        &mut self,
        charter: &Charter,
        pace: &Pace,
        sum: &[i32],
        of_asked: f64,
        of_all: f64,
    ) -> Result<(), Error> {
        let (words, tally) = Tally::split(sum);
        ensure!(
            tally.diverged == 0,
            hopeless,
            "{}",
            diverged(charter, pace.round)
        );
        let (worth, horizon) = (
            resolution(pace.range) / of_asked,
            pace.step * charter.steps() as f64,
        );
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
        self.tuning
            .adapt(&tally, of_asked, along / (before * now).sqrt());
        Ok(())
    }
}

impl Tuning {
    /// `cosine` is that of the angle between the last two changes, or NaN.
    fn adapt(&mut self, tally: &Tally, share: f64, cosine: f64) {
        self.smoothness = (tally.smoothness / share)
            .max(self.smoothness / 1.5)
            .max(self.flattest);
        if cosine < -0.5 {
            self.caution = (self.caution * 0.7).max(1e-4);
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
        None => "give fewer --local-steps, or a larger --l2",
    };
    format!("training diverged in round {round}; {remedy}")
}

/// The trainer's objective, given the mean loss.
pub(crate) fn objective(charter: &Charter, frame: &Frame, model: &[f32], loss: f64) -> Option<f64> {
    let weights = model[..model.len() - charter.outputs()].chunks(frame.scales.len());
    let raw = weights.flat_map(|weights| weights.iter().zip(&frame.scales));
    let squares: f64 = raw
        .map(|(weight, scale)| f64::from(weight * scale).powi(2))
        .sum();
    Some(loss + 0.5 * charter.plan.l2 * squares).filter(|value| value.is_finite())
}
