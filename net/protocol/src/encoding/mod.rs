//! How each collective becomes packets that a switch combines.
//!
//! A call is a stream of bytes, cut into packets. No encoding depends on where the cuts fall, or
//! on who does the arithmetic, so a result is the same on every path and engine.

mod block;
mod buffers;
mod call;
mod element;
mod exchange;
mod half;
mod reduction;
mod scale;
mod transfer;

pub use block::BLOCK_LEN;
pub(crate) use buffers::Buffers;
pub use call::{Call, Collective, InvalidCall};
pub use element::{Element, Op, Type};
pub(crate) use exchange::Exchange;
pub use exchange::Stream;
pub use reduction::Reduction;
pub use transfer::{Duty, Offload};
pub(crate) use transfer::{Output, Participant};
