//! The arithmetic of a federation, apart from how its sums are made.
//!
//! A *point* is a model for the raw features, in `f64`: the bias of each output, then each
//! feature's weight for each output.

mod exact;
mod global;
mod local;
mod losses;
mod moments;
mod objective;
mod private_scales;
mod scaling;
mod search;
mod words;

pub(crate) use exact::{Exact, Tester};
pub(crate) use global::{Global, Pace, Tuning, diverged};
pub(crate) use local::Local;
pub(crate) use moments::{Summary, moment_words, moments, own_moments};
pub(crate) use objective::{Objective, Verdict, coefficients};
pub(crate) use private_scales::{PRIVATE_SUMS, PrivateScales, votes};
pub(crate) use scaling::Scaling;
pub(crate) use search::{Search, is_optimal, probe, probe_numbers, probe_words};
pub(crate) use words::{TALLY_WORDS, Tally, add_words, quantise, resolution};
