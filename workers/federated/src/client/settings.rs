//! What a client is started with.

use std::path::PathBuf;

use wiresum_collective::Options;

use super::policy::PrivacyPolicy;
use crate::config::ClientId;
use crate::dropout::DropoutPoint;
use crate::{Credentials, Dropout, Timeouts};

/// Given the seed, the round, those selected and this client: where it leaves the round, if at all.
type DropoutSchedule = Box<dyn Fn(u64, u32, &[ClientId], ClientId) -> Option<DropoutPoint> + Send>;

/// What a client is to do.
pub struct Client {
    /// `HOST:PORT`.
    pub coordinator: String,
    pub credentials: Credentials,
    /// How it reaches the switch. With no address, the coordinator gives one.
    pub switch: Options,
    pub timeouts: Timeouts,
    pub policy: PrivacyPolicy,
    pub output: Option<PathBuf>,
    /// Only in a simulation, where the noise of differential privacy follows from the seed too.
    pub(crate) dropout: Option<DropoutSchedule>,
    #[cfg(test)]
    pub(crate) tap: Option<crate::tests::Tap>,
}

impl Client {
    pub fn new(
        coordinator: String,
        credentials: Credentials,
        switch: Options,
        timeouts: Timeouts,
    ) -> Client {
        Client {
            coordinator,
            credentials,
            switch,
            timeouts,
            policy: PrivacyPolicy::default(),
            output: None,
            dropout: None,
            #[cfg(test)]
            tap: None,
        }
    }

    /// Makes it a client of an experiment: it drops out of rounds, and its noise is repeatable.
    pub(crate) fn simulate(&mut self, dropout: Dropout) {
        self.policy.threshold = Some(1);
        self.dropout = Some(Box::new(move |seed, round, selected, me| {
            dropout.point(seed, round, selected, me)
        }));
    }
}
