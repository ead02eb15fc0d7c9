//! How each collective becomes packets that a switch combines.
//!
//! A call is cut into stripes, and each is a stream of bytes, cut into packets. No result depends on
//! where the cuts fall, or on who does the arithmetic, so it is the same on every path and engine.

mod block;
mod buffers;
mod call;
mod element;
mod exchange;
mod half;
mod memory;
mod reduction;
mod scale;
mod stripes;
mod transfer;

pub use block::BLOCK_LEN;
pub(crate) use buffers::Buffers;
pub use call::{Call, Collective, InvalidCall};
pub use element::{Element, Op, Type};
pub(crate) use exchange::{Exchange, Finished};
pub use memory::Lent;
pub use reduction::Reduction;
pub(crate) use stripes::{Input, Stripes};
pub(crate) use transfer::Participant;
pub use transfer::{Duty, Offload};
