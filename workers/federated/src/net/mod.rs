//! Encrypted, authenticated messages over TCP.

mod acceptor;
mod channel;
mod message;
mod sender;

use std::time::Duration;

pub(crate) use acceptor::Acceptor;
pub(crate) use channel::{Channel, ConnectionError, Reader};
pub(crate) use message::Message;
pub(crate) use sender::Sender;

/// How long a party waits for others.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// How long one that is connected may be silent. One that is merely busy is not silent.
    pub timeout: Duration,
    /// How long one may take to come, or to come back.
    pub wait: Duration,
}

impl Timeouts {
    /// Often enough for another party whose timeout is a second.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.timeout / 5).min(Duration::from_millis(200))
    }
}
