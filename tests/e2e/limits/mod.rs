//! The documented limits, each tried at its value and just past it, with bounded memory and time.

mod benchmarks;
mod data;
mod federation;
mod hosts;
mod jobs;
mod raw_ranks;
mod reports;
mod rlimits;
mod services;
mod training;
