//! The arithmetic of a federation, apart from how its sums are made.

mod global;
mod local;
mod moments;
mod words;

pub(crate) use global::{Global, Pace, Tuning, diverged, objective};
pub(crate) use local::{Local, Tester};
pub(crate) use moments::{frame_from_bytes, frame_to_bytes, moment_words, moments};
pub(crate) use words::{TALLY_WORDS, Tally, add_words, quantise};
