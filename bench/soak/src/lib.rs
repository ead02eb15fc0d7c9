//! The soak: seeded simulator runs, and checked sums over real links, under faults.
//!
//! It stops at the first wrong sum, hang, failure without a cause, or growth in memory.

mod calls;
mod child;
mod error;
mod job;
mod memory;
mod rank;
mod report;
mod round;
mod simulator;
mod switch;

use std::process::Command;
use std::time::Duration;

use wiresum_dataplane::Engine;

pub use child::serve;
pub use error::Error;
pub use report::Report;
use report::{RealLinks, Totals};
use round::Round;

/// How much to do.
pub struct Settings {
    /// Of the first simulator run and of the first round on real links. The others count up.
    pub seed: u64,
    pub runs: u64,
    /// Rounds go on until this many sums are checked, and each engine has had one.
    pub sums: u64,
    pub engines: Vec<Engine>,
    /// How long the longest job of a round runs.
    pub job_time: Duration,
}

/// Makes the command of a process that passes its argument to [`serve`].
pub type Launcher<'a> = &'a dyn Fn(&str) -> Command;

/// Real links come first, so that a lack of privileges shows at once.
pub fn run(settings: &Settings, launcher: Launcher) -> Result<Report, Error> {
    Ok(Report {
        seed: settings.seed,
        links: run_rounds(settings, launcher)?,
        simulator: simulator::run(settings.seed, settings.runs)?,
    })
}

fn run_rounds(settings: &Settings, launcher: Launcher) -> Result<RealLinks, Error> {
    let mut links = RealLinks::default();
    for (count, &engine) in settings.engines.iter().cycle().enumerate() {
        if settings.sums == 0
            || (links.total.sums >= settings.sums && count >= settings.engines.len())
        {
            break;
        }
        let round = Round::from_seed(
            settings.seed.wrapping_add(count as u64),
            engine,
            settings.job_time,
        );
        let totals: Totals = round
            .run(launcher)
            .map_err(|error| round.in_context(error))?;
        links.add(engine, &totals);
        tracing::info!("{round}: {} sums, {} in all", totals.sums, links.total.sums);
    }
    Ok(links)
}
