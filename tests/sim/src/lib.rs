//! A seeded simulator that runs whole jobs on the real protocol code, on a virtual clock.
//!
//! [`Scenario::run`] checks that
//!
//! - every result is the one that a plain oracle expects, and the same on all ranks;
//! - every process ends within a bound, and fails only for a cause that the scenario holds;
//! - every switch frees every job.
//!
//! ```
//! let report = wiresum_sim::Scenario::random(7).run()?;
//! assert_eq!(report, wiresum_sim::Scenario::random(7).run()?);
//! # Ok::<(), wiresum_sim::Violation>(())
//! ```
//!
//! The exhaustive check of the slot rule is in `tests/model.rs`. This crate serves the rest of
//! the workspace; its items are not stable.

#![forbid(unsafe_code)]

mod address;
mod agenda;
mod bottleneck;
mod faults;
mod judge;
mod network;
mod oracle;
mod process;
mod queues;
mod random;
mod report;
mod scenario;
mod stream;
mod switch;
mod trace;
mod values;
mod world;

pub use bottleneck::{Bottleneck, Traffic};
pub use network::Weather;
pub use report::{Ending, Faults, Outcome, Report, Violation};
pub use scenario::{Outage, Plan, Run, Scenario, Site, Step};
pub use values::Values;

impl Scenario {
    /// Plays the scenario. A panic in the protocol is a violation too, so that it has a seed.
    pub fn run(&self) -> Result<Report, Violation> {
        let checked = || {
            let report = world::World::new(self).run()?;
            judge::check_failures(self, &report).map(|()| report)
        };
        let seed = self.seed;
        std::panic::catch_unwind(checked)
            .unwrap_or_else(|_| Err("a panic, whose message is above".to_owned()))
            .map_err(|what| Violation { seed, what })
    }
}
