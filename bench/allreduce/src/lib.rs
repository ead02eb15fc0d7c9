//! The latency and throughput of AllReduce, beside other systems' on the same links and cores.

mod baseline;
mod error;
mod files;
mod machine;
mod measure;
mod mpi;
mod mpi_rank;
mod offloaded;
mod pattern;
mod plan;
mod rank;
mod report;
mod resident;
mod series;
mod settings;
pub mod share;
mod site;
mod table;
mod team;
mod torch;

use std::fs;
use std::path::Path;
use std::process::Command;

use wiresum_lab::{Lab, Spec};

pub use baseline::Baseline;
pub use error::Error;
pub use rank::{as_rank, as_rank_in_lab};
pub use report::Report;
pub use settings::{ElementType, Settings, Size, parse_warm_up};

use baseline::Runner;
use files::Files;
use machine::Machine;
use mpi::Mpi;
use plan::Plan;
use report::Subject;
use series::Series;

/// The files through which a launcher and its ranks speak.
const PLAN: &str = "plan.json";
const TIMES: &str = "times";
const LOG_LINES: usize = 15;

/// Measures in each of the labs in turn. `rank` gives the command of a process that calls
/// [`as_rank_in_lab`] with `folder`, which must be private to this run.
pub fn in_labs(
    specs: &[Spec],
    settings: &Settings,
    folder: &Path,
    rank: impl Fn() -> Command,
) -> Result<Report, Error> {
    specs
        .iter()
        .try_for_each(|spec| settings.check(spec.workers))?;
    let mut report = Report::new(Machine::timing(settings), Files::check(settings)?);
    let runners = settings
        .baselines()
        .map(|baseline| baseline.prepare(settings))
        .collect::<Result<Vec<_>, _>>()?;
    for runner in &runners {
        runner.describe(&mut report.machine);
    }
    for spec in specs {
        let mut spec = spec.clone();
        spec.baseline = !runners.is_empty();
        let mut contest = Contest::new(Lab::build(&spec)?, settings, &runners);
        report.machine.add_lab(&contest.lab);
        for plan in Plan::rounds(settings) {
            contest.round(&plan, folder, &rank)?;
        }
        contest.lab.log_summary();
        contest.add_to(&mut report, settings);
    }
    Ok(report)
}

/// Whether the Open MPI baseline can be built here.
pub fn check_mpi() -> Result<(), Error> {
    Mpi::build(&[]).map(drop)
}

/// The systems in one lab, with a series for each size.
struct Contest<'a> {
    lab: Lab,
    ours: Vec<Series>,
    baselines: Vec<(&'a dyn Runner, Vec<Series>)>,
}

impl<'a> Contest<'a> {
    fn new(lab: Lab, settings: &Settings, runners: &'a [Box<dyn Runner>]) -> Contest<'a> {
        let empty = || settings.empty_series();
        Contest {
            lab,
            ours: empty(),
            baselines: runners.iter().map(|runner| (&**runner, empty())).collect(),
        }
    }

    fn round(
        &mut self,
        plan: &Plan,
        folder: &Path,
        rank: impl Fn() -> Command,
    ) -> Result<(), Error> {
        let file = folder.join(PLAN);
        let json = serde_json::to_vec(plan).map_err(Into::into);
        json.and_then(|json| fs::write(&file, json))
            .map_err(Error::file(&file))?;
        self.lab.run(rank)?;
        series::absorb(&folder.join(TIMES), &mut self.ours)?;
        for (runner, all) in &mut self.baselines {
            runner.round(&mut self.lab, plan, all)?;
        }
        Ok(())
    }

    fn add_to(&self, report: &mut Report, settings: &Settings) {
        let spec = self.lab.spec();
        let ours = Subject {
            system: Subject::OURS,
            engine: spec.engine.to_string(),
            transport: spec.transport().into(),
            protocol: spec.protocol.name(),
            algorithm: None,
            replaces: None,
            workers: spec.workers,
            oversubscribed: self.lab.is_oversubscribed(),
        };
        report.add_all(settings, &ours, &self.ours, &self.baselines);
    }
}

/// The end of a process's output, which is where a traceback has its cause.
fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}
