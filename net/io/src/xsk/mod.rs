//! AF_XDP: one socket, and a switch's sockets on every queue of its NICs.

mod assign;
mod bind;
mod nic_sockets;
mod ports;
mod set;
mod socket;
mod stats;
mod umem;

pub(crate) use bind::RELEASED_IN;
pub use ports::XskPorts;
pub use set::XskSet;
pub(crate) use socket::Xsk;
pub use umem::UmemConfig;
