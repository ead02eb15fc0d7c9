//! The soak: seeded simulator runs, and checked sums over real links, under faults.
//!
//! It stops at the first wrong sum, hang, failure without a cause, or growth in memory.

mod calls;
mod error;
mod job;
mod memory;
mod part;
mod rank;
mod report;
mod round;
mod simulated;
mod switch;

use std::process::Command;
use std::time::Duration;

use wiresum_dataplane::Engine;

pub use error::Error;
pub use part::serve;
pub use report::Report;
use report::{Links, Tally};
use round::Round;

/// How much to do.
pub struct Plan {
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
pub fn run(plan: &Plan, launcher: Launcher) -> Result<Report, Error> {
    Ok(Report {
        seed: plan.seed,
        links: play_rounds(plan, launcher)?,
        simulator: simulated::run(plan.seed, plan.runs)?,
    })
}

fn play_rounds(plan: &Plan, launcher: Launcher) -> Result<Links, Error> {
    let mut links = Links::default();
    for (count, &engine) in plan.engines.iter().cycle().enumerate() {
        if plan.sums == 0 || (links.total.sums >= plan.sums && count >= plan.engines.len()) {
            break;
        }
        let round = Round::draw(plan.seed.wrapping_add(count as u64), engine, plan.job_time);
        let tally: Tally = round.play(launcher).map_err(|error| round.blame(error))?;
        links.add(engine, &tally);
        tracing::info!("{round}: {} sums, {} in all", tally.sums, links.total.sums);
    }
    Ok(links)
}
