//! What training starts from, reports on its way, and returns.

/// One rank's part of a model, for the raw features.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coefficients {
    /// Row-major, outputs × the columns of this rank's shard.
    pub weights: Vec<f64>,
    /// One an output; the same on every rank.
    pub bias: Vec<f64>,
}

impl Coefficients {
    /// Whether every number is exactly an `f32`. A whole model is then stored as such.
    pub fn fits_f32(&self) -> bool {
        let mut values = self.weights.iter().chain(&self.bias);
        values.all(|&value| f64::from(value as f32) == value)
    }
}

/// The state of training after an epoch.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Epoch {
    /// Counted from 1.
    pub epoch: usize,
    /// Since training began.
    pub seconds: f64,
    /// The objective.
    pub objective: f64,
}

/// Why a run has not converged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonConvergence {
    /// It reached the cap on epochs, or on passes.
    Epochs,
    /// There is no penalty, and a plane separates some classes, or some of their rows. The weights
    /// could grow for ever, so there is no optimum.
    Separable,
    /// The solver's arithmetic takes it no further.
    Stalled {
        /// The feature that has most of the gap, if that is known.
        column: Option<usize>,
    },
    /// A column's values differ from each other, or from other columns', only in digits that the
    /// data or the model cannot hold.
    Coarse {
        /// Among the data set's features, from 0.
        column: usize,
    },
    /// A column has values so far beyond its others that no model in `f64` suits both.
    Outlier {
        /// Among the data set's features, from 0.
        column: usize,
    },
}

/// The result of training on one rank.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// This rank's weights, and the bias.
    pub coefficients: Coefficients,
    /// The objective of the whole model, as returned.
    pub objective: f64,
    /// The number of epochs run.
    pub epochs: usize,
    /// The passes over the data: one an epoch, and one for each product with the Hessian.
    pub passes: usize,
    /// Whether the gap is proven to be within the tolerance.
    pub converged: bool,
    /// Why not, if it is not.
    pub shortfall: Option<NonConvergence>,
    /// A proven bound on the gap, as a share of what the optimum gains over the bias alone. `None`
    /// if training ended before it looked for one.
    pub gap: Option<f64>,
    /// One entry an epoch.
    pub history: Vec<Epoch>,
    /// The time that training took.
    pub seconds: f64,
    /// The part of it that this rank spent sending sums and waiting for them; 0 for a lone rank.
    pub wait_seconds: f64,
    /// This rank's kernel, such as `dense-avx512`.
    pub kernel: String,
    /// The rows in a batch, as given or chosen.
    pub batch: usize,
    /// The rows in a micro-batch, as given or chosen.
    pub micro_batch: usize,
    /// The bytes that this rank held for its weights and the solver's state.
    pub state_bytes: usize,
}
