//! AF_XDP: one socket, and a switch's sockets on every queue of its NICs.

mod bind;
mod deal;
mod member;
mod ports;
mod queue;
mod set;
mod tally;

pub(crate) use bind::{RELEASED_IN, Room};
pub use ports::XskPorts;
pub(crate) use queue::Xsk;
pub use set::XskSet;
