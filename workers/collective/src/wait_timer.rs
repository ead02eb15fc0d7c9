//! How long a caller has had nothing to do but wait, by the clock readings that its loop makes anyway.

use std::time::Duration;

use wiresum_protocol::Time;

#[derive(Default)]
pub(crate) struct WaitTimer {
    since: Option<Time>,
    total: Duration,
}

impl WaitTimer {
    /// For each look at the port.
    #[inline]
    pub fn note(&mut self, now: Time, has_received: bool) {
        match has_received {
            true => self.total += now.saturating_sub(self.since.take().unwrap_or(now)),
            false => _ = self.since.get_or_insert(now),
        }
    }

    /// A wait that is still open has ended at `now`.
    pub fn take(&mut self, now: Time) -> Duration {
        self.note(now, true);
        std::mem::take(&mut self.total)
    }
}
