//! The collective operations of the trainer, which are all made of sums of 32-bit words.

mod agreement;
mod communicator;
mod wide_sum;
mod world;

pub(crate) use agreement::{agree, all_succeed};
pub use communicator::{Exchange, Solo, SoloTicket};
pub(crate) use communicator::{PIECE, broadcast, gather, sum, sum_exactly, sum_in_pieces};
pub(crate) use wide_sum::sum_wide;
pub(crate) use world::{Numbered, Timed};
