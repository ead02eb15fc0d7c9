//! The collective operations of the trainer, which are all made of sums of 32-bit words.

mod agreement;
mod communicator;
mod wide_sum;
mod world;

pub(crate) use agreement::{or_none, show_digest};
pub use communicator::{Communicator, LocalCommunicator, LocalTicket};
pub(crate) use wide_sum::sum_wide;
pub(crate) use world::{CHUNK_WORDS, World};
