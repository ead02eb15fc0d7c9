//! Encrypted, authenticated messages over TCP.

mod channel;
mod door;
mod link;
mod packet;

use std::time::Duration;

pub(crate) use channel::{Channel, Fault, Reader};
pub(crate) use door::Door;
pub(crate) use link::Link;
pub(crate) use packet::Packet;

/// How long a party waits for others.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    /// How long one that is connected may be silent. One that is merely busy is not silent.
    pub timeout: Duration,
    /// How long one may take to come, or to come back.
    pub wait: Duration,
}

impl Patience {
    /// Often enough for another party whose timeout is a second.
    pub(crate) fn heartbeat(&self) -> Duration {
        (self.timeout / 5).min(Duration::from_millis(200))
    }
}
