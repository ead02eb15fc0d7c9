//! The centres and scales in which a shared model is held.

/// A raw weight is its parameter times its feature's scale. The bias is that of centred features.
#[derive(Clone, Debug, PartialEq)]
pub struct Standardisation {
    pub centres: Vec<f32>,
    pub scales: Vec<f32>,
    pub bias_scale: f32,
}

impl Standardisation {
    /// The features as they are.
    pub fn raw(features: usize) -> Standardisation {
        Standardisation {
            centres: vec![0.0; features],
            scales: vec![1.0; features],
            bias_scale: 1.0,
        }
    }
}
