//! Unreliable-connected RoCEv2 queue pairs through libibverbs, which is loaded at run time.
//!
//! Open a [`Device`], make a [`QueuePair`] on it, tell the peer its number, and connect it.

mod abi;
#[cfg(test)]
mod abi_test;
mod buffers;
mod completion_queue;
mod device;
mod error;
mod library;
mod queue_pair;
mod receive_queue;
mod send_queue;
mod timestamps;

pub use crate::port::verbs::rank_queue_pair;
pub use device::{Device, Gid, gids};
pub use error::Error;
pub use queue_pair::{QueuePair, QueueSizes};
