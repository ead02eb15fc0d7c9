//! The arithmetic of a federation, apart from how its sums are made.
//!
//! A *point* is a model for the raw features, in `f64`: the bias of each output, then each
//! feature's weight for each output.

mod evaluator;
mod fixed_point;
mod global_model;
mod linalg;
mod local_trainer;
mod losses;
mod moments;
mod objective;
mod optimiser;
mod private_scales;
mod scaling;
mod skew;

pub(crate) use evaluator::Evaluator;
pub(crate) use fixed_point::{METRICS_LEN, Metrics, accumulate, quantise, resolution};
pub(crate) use global_model::{GlobalModel, RoundConfig, StepSizeController, diverged};
pub(crate) use local_trainer::LocalTrainer;
pub(crate) use moments::{ColumnSummary, moments, moments_len};
pub(crate) use objective::{Objective, StopReason};
pub(crate) use optimiser::{Optimiser, derivatives, derivatives_len, is_optimal, query_len};
pub(crate) use private_scales::{PrivateScales, votes};
pub(crate) use scaling::Scaling;
pub(crate) use skew::warn_of_skew;
