//! AF_XDP: one socket, and a switch's sockets on every queue of its NICs.

mod bind;
mod deal;
mod member;
mod ports;
mod queue;
mod set;
mod tally;
mod umem;

pub(crate) use bind::RELEASED_IN;
pub use ports::XskPorts;
pub(crate) use queue::Xsk;
pub use set::XskSet;
pub use umem::Room;
