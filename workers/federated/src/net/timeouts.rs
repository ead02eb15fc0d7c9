//! Timeouts, and the heartbeat interval that follows from them.

use std::time::Duration;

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
