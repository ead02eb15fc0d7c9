//! Steps on one's own rows from a model that others share, as federated learning takes them.
//!
//! A model here is one vector in the units of a [`Standardisation`]: outputs × features weights,
//! then one bias an output. Gradients have the same layout.

mod learner;

mod standardisation;

pub use learner::{FitMetrics, Learner, SgdStep};
pub use standardisation::Standardisation;
