//! The limits of `docs/limits.md`, each tried at its value and just past it, under a cap on memory
//! and time.

mod benchmarks;
mod cap;
mod crowd;
mod data;
mod federation;
mod hosts;
mod jobs;
mod reports;
mod services;
mod training;
