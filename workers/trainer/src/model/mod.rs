//! From files to a model and back: labels, the model file, testing and prediction.
//!
//! A [`Job`] is one rank's part in training on files. A [`Model`] is what it leaves behind.

pub(crate) mod checkpoint;
mod classes;
mod description;
mod error;
mod evaluate;
mod job;
mod liblinear;
mod metrics;
mod predict;
mod read;
mod scores;
mod together;
mod whole;
mod write;

pub use checkpoint::Checkpoint;
pub use classes::{ClassWeights, find as find_class, list as list_labels};
pub use error::Error;
pub use evaluate::TestScore;
pub use job::{Files, Job};
pub use liblinear::export_liblinear;
pub use metrics::{ClassMetrics, Metrics};
pub use predict::{Model, Prediction};
pub use whole::save_model;
