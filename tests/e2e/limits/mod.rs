//! The documented limits, each tried at its value and just past it, with bounded memory and time.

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
