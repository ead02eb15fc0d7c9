//! From files to a model and back: labels, the model file, testing and prediction.
//!
//! A [`TrainingTask`] is one rank's part in training on files. A [`Model`] is what it leaves
//! behind.

mod classes;
mod evaluate;
mod liblinear;
mod metadata;
mod metrics;
mod predict;
mod read;
mod scores;
mod task;
mod write;

pub use crate::checkpoint::Checkpoint;
pub use classes::{ClassWeights, find as find_class, list as list_labels};

pub use evaluate::TestScore;
pub use liblinear::export_liblinear;
pub use metrics::{ClassMetrics, Metrics};
pub use predict::{Model, Prediction};
pub use task::{Files, TrainingTask};
pub use write::save_model;
