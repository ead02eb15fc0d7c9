//! The units in which a federation trains, and the model from which it starts.

use wiresum_trainer::Family;
use wiresum_trainer::local_sgd::Standardisation;
use zerocopy::IntoBytes;

use super::ColumnSummary;
use crate::bytes::decode;
use crate::config::Configuration;

/// Keeps a scale, and a weight times a value, within `f32`.
const MAX_SCALE: f64 = 1e15;
/// Stands in for a share or a rate of 0, whose best score would be −∞.
const LEAST: f64 = 1e-12;

/// Every party works out the same one from a summary.
#[derive(Clone)]
pub(crate) struct Scaling {
    /// `None` where only a standardisation is known.
    pub summary: Option<ColumnSummary>,
    /// What is taken off each column, the label too, before it is rounded to `f32`. It is empty if
    /// no column needs that.
    pub origins: Vec<f64>,
    /// For the columns less their origins.
    pub standardisation: Standardisation,
    /// Those of the starting model, which has no weights.
    pub biases: Vec<f64>,
    /// The size of a standardised parameter, roughly.
    pub unit: f64,
}

impl Scaling {
    /// The features as they are, and a start at zero.
    pub(crate) fn raw(config: &Configuration) -> Scaling {
        Scaling::of_standardisation(config, Standardisation::raw(config.columns.features))
    }

    fn of_standardisation(config: &Configuration, standardisation: Standardisation) -> Scaling {
        Scaling {
            summary: None,
            origins: Vec::new(),
            standardisation,
            biases: vec![0.0; config.outputs()],
            unit: 1.0,
        }
    }

    /// Standardised features, and a start at the best constant.
    pub(crate) fn new(config: &Configuration, summary: ColumnSummary) -> Scaling {
        let (features, family) = (config.columns.features, config.plan.model);
        let (mean, variance) = (summary.means[features], summary.variances[features]);
        let (rate, shares) = (mean.max(LEAST), &summary.classes);
        let logs: Vec<_> = (shares.iter().map(|share| libm::log(share.max(LEAST)))).collect();
        // With the curvature of the loss at the start.
        let (curvature, biases, unit) = match family {
            Family::Linear => (1.0, vec![mean], variance.sqrt()),
            Family::Poisson => (rate, vec![libm::log(rate)], (variance / rate).sqrt()),
            Family::Svm => (2.0, vec![shares[1] - shares[0]], 1.0),
            Family::Logistic => (0.25, vec![logs[1] - logs[0]], 1.0),
            _ => {
                let level = logs.iter().sum::<f64>() / logs.len() as f64;
                (0.25, logs.iter().map(|log| log - level).collect(), 1.0)
            }
        };
        let scale = |variance: &f64| match curvature * variance + config.plan.l2 {
            0.0 => 1.0,
            total => (1.0 / total.sqrt()).clamp(1e-36, MAX_SCALE) as f32,
        };
        let mut origins = summary.origins();
        if family != Family::Linear {
            origins[features] = 0.0;
        }
        let centres = summary.means[..features].iter().zip(&origins);
        let standardisation = Standardisation {
            centres: (centres.map(|(mean, origin)| (mean - origin) as f32)).collect(),
            scales: summary.variances[..features].iter().map(scale).collect(),
            bias_scale: (1.0 / curvature.sqrt()) as f32,
        };
        if origins.iter().all(|&origin| origin == 0.0) {
            origins = Vec::new();
        }
        Scaling {
            summary: Some(summary),
            origins,
            standardisation,
            biases,
            unit: if unit > 0.0 { unit } else { 1.0 },
        }
    }

    /// The mean of a feature, as the standardisation has it.
    pub(super) fn centre(&self, feature: usize) -> f64 {
        f64::from(self.standardisation.centres[feature]) + self.origins.get(feature).unwrap_or(&0.0)
    }

    fn label_origin(&self) -> f64 {
        self.origins.last().copied().unwrap_or(0.0)
    }

    /// The starting model, standardised.
    pub(crate) fn start(&self) -> Vec<f32> {
        let scale = f64::from(self.standardisation.bias_scale);
        let biases = (self.biases.iter()).map(|bias| ((bias - self.label_origin()) / scale) as f32);
        let weights = self.biases.len() * self.standardisation.scales.len();
        std::iter::repeat_n(0.0, weights).chain(biases).collect()
    }

    /// The raw weights of a standardised model, output by output.
    pub(crate) fn weights(&self, model: &[f32]) -> impl Iterator<Item = f64> {
        let weights = &model[..model.len() - self.biases.len()];
        let scaled = weights
            .iter()
            .zip(self.standardisation.scales.iter().cycle());
        scaled.map(|(weight, scale)| f64::from(weight * scale))
    }

    /// A standardised model as a point. It has the same bits on every machine.
    pub(crate) fn point(&self, model: &[f32]) -> Vec<f64> {
        let (outputs, features) = (self.biases.len(), self.standardisation.scales.len());
        let (mut point, mut weights) = (vec![0.0; model.len()], self.weights(model));
        for (output, &bias) in model[outputs * features..].iter().enumerate() {
            let mut offset = 0.0;
            for (feature, weight) in weights.by_ref().take(features).enumerate() {
                point[(feature + 1) * outputs + output] = weight;
                offset += weight * self.centre(feature);
            }
            let bias = f64::from(bias) * f64::from(self.standardisation.bias_scale) - offset;
            point[output] = match self.origins.is_empty() {
                true => f64::from(bias as f32),
                false => bias + self.label_origin(),
            };
        }
        point
    }

    /// The summary, or else the standardisation.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let standardisation = &self.standardisation;
        let parts = [
            &standardisation.centres[..],
            &standardisation.scales,
            &[standardisation.bias_scale],
        ];
        match &self.summary {
            Some(summary) => summary.to_bytes(),
            None => parts.map(IntoBytes::as_bytes).concat(),
        }
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and gives back what follows.
    pub(crate) fn from_bytes<'a>(
        bytes: &'a [u8],
        config: &Configuration,
        summarised: bool,
    ) -> Option<(Scaling, &'a [u8])> {
        if summarised {
            let (own, rest) = bytes.split_at_checked(8 * ColumnSummary::count(config))?;
            let summary = ColumnSummary::from_bytes(own, config)?;
            return Some((Scaling::new(config, summary), rest));
        }
        let features = config.columns.features;
        let (own, rest) = bytes.split_at_checked(4 * (2 * features + 1))?;
        let mut centres = decode(own, 2 * features + 1)?;
        let mut scales = centres.split_off(features);
        scales.iter().all(|&scale| scale > 0.0).then_some(())?;
        let standardisation = Standardisation {
            bias_scale: scales.pop()?,
            centres,
            scales,
        };
        Some((Scaling::of_standardisation(config, standardisation), rest))
    }
}
