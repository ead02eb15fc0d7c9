//! How each collective becomes the one thing that a switch does: wrapping sums of 32-bit words.
//!
//! A call is a stream of bytes, cut into packets. No encoding depends on where the cuts fall, so
//! a result is the same on every path and engine.

mod block;
mod call;
mod element;
mod scale;
mod transfer;

pub use block::BLOCK_LEN;
pub(crate) use call::{Buffers, Exchange};
pub use call::{Call, Collective, InvalidCall, Stream};
pub use element::{Element, Op, Type};
