//! The collective operations of the trainer. Each gives the same bits on every kind of switch.

mod agreement;
mod communicator;
mod wide_sum;
mod world;

pub(crate) use agreement::{or_none, show_digest};
pub use communicator::{Collective, Communicator, GroupWaiter, LocalCommunicator, LocalTicket};
pub(crate) use wide_sum::sum_wide;
pub(crate) use world::{CHUNK_WORDS, World};
