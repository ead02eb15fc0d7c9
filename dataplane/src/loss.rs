//! Dropping packets on purpose, for a lab that has no privileges to shape real links.

use wiresum_protocol::switch::{GsoReplies, Peer, Recipient, Replies};

pub struct LossInjector {
    fraction: f64,
    random: fastrand::Rng,
}

impl LossInjector {
    pub fn new(fraction: f64) -> LossInjector {
        LossInjector {
            fraction,
            random: fastrand::Rng::new(),
        }
    }

    pub fn drops_next(&mut self) -> bool {
        self.fraction > 0.0 && self.random.f64() < self.fraction
    }
}

/// Replies, some of which never leave.
pub struct Lossy<R> {
    pub inner: R,
    pub loss: LossInjector,
}

impl<R: Replies> Replies for Lossy<R> {
    fn send(&mut self, to: Peer, head: &[u8], payload: &[u8]) {
        if !self.loss.drops_next() {
            self.inner.send(to, head, payload);
        }
    }

    fn send_to_all<'r>(
        &mut self,
        all: impl Iterator<Item = &'r Recipient>,
        head: &[u8],
        payload: &[u8],
    ) {
        let kept = all.filter(|_| !self.loss.drops_next());
        self.inner.send_to_all(kept, head, payload);
    }

    fn batches(&mut self) -> Option<&mut dyn GsoReplies> {
        self.inner.batches()
    }
}
