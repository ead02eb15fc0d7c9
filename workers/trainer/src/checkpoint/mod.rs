//! Checkpoints: the file, and how all ranks save to it and load from it through rank 0.
//!
//! `docs/files.md` gives the format. What goes into it is the solver's business.

mod file;
mod header;
mod schedule;
mod store;
mod transfer;

pub(crate) use header::{Header, InnerState, Options};
pub(crate) use schedule::CheckpointSchedule;
pub use store::Checkpoint;
pub(crate) use store::CheckpointStore;
pub(crate) use transfer::{Loader, Saver};
