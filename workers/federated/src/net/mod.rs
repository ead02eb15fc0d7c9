//! Encrypted, authenticated messages over TCP.

mod acceptor;
mod channel;
mod message;
mod sender;
mod timeouts;

pub(crate) use acceptor::Acceptor;
pub(crate) use channel::{Channel, ConnectionError, Reader};
pub(crate) use message::Message;
pub(crate) use sender::{Sender, spawn};
pub use timeouts::Timeouts;
