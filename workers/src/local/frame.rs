//! The centres and scales in which a shared model is held.

use crate::Coefficients;

/// A raw weight is its parameter times its feature's scale. The bias is that of centred features.
#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub centres: Vec<f32>,
    pub scales: Vec<f32>,
    pub bias_scale: f32,
}

impl Frame {
    /// The features as they are.
    pub fn raw(features: usize) -> Frame {
        Frame {
            centres: vec![0.0; features],
            scales: vec![1.0; features],
            bias_scale: 1.0,
        }
    }

    /// The model for the raw features. It has the same bits on every machine.
    pub fn coefficients(&self, model: &[f32]) -> Coefficients {
        let features = self.scales.len();
        let (weights, bias) = model.split_at(model.len() / (features + 1) * features);
        let scaled = weights.iter().zip(self.scales.iter().cycle());
        let weights: Vec<f32> = scaled.map(|(weight, scale)| weight * scale).collect();
        let uncentred = |(&bias, weights): (&f32, &[f32])| {
            let terms = weights.iter().zip(&self.centres);
            let offset: f64 = terms.map(|(&w, &c)| f64::from(w) * f64::from(c)).sum();
            (f64::from(bias) * f64::from(self.bias_scale) - offset) as f32
        };
        let bias = bias.iter().zip(weights.chunks(features)).map(uncentred);
        Coefficients::from_f32(&weights, &bias.collect::<Vec<_>>())
    }
}
