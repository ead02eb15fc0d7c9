//! The latency and throughput of AllReduce, beside other systems' on the same links and cores.

mod baseline;
mod communicator;

mod error;

mod locality;
mod machine;
mod measure;

mod pattern;
mod rank;
mod report;
mod series;
mod settings;
pub mod share;

mod workload;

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
use baseline::mpi::Mpi;
use machine::Machine;
use report::SystemUnderTest;
use report::files::Files;
use series::Series;
use workload::Workload;

/// The files through which a launcher and its ranks speak.
const WORKLOAD: &str = "workload.json";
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
        let mut comparison = Comparison::new(Lab::build(&spec)?, settings, &runners);
        report.machine.add_lab(&comparison.lab);
        for workload in Workload::rounds(settings) {
            comparison.round(&workload, folder, &rank)?;
        }
        comparison.lab.log_summary();
        comparison.add_to(&mut report, settings);
    }
    Ok(report)
}

/// Whether the Open MPI baseline can be built here.
pub fn check_mpi() -> Result<(), Error> {
    Mpi::build(&[]).map(drop)
}

/// The systems in one lab, with a series for each size.
struct Comparison<'a> {
    lab: Lab,
    ours: Vec<Series>,
    baselines: Vec<(&'a dyn Runner, Vec<Series>)>,
}

impl<'a> Comparison<'a> {
    fn new(lab: Lab, settings: &Settings, runners: &'a [Box<dyn Runner>]) -> Comparison<'a> {
        let empty = || settings.empty_series();
        Comparison {
            lab,
            ours: empty(),
            baselines: runners.iter().map(|runner| (&**runner, empty())).collect(),
        }
    }

    fn round(
        &mut self,
        workload: &Workload,
        folder: &Path,
        rank: impl Fn() -> Command,
    ) -> Result<(), Error> {
        let file = folder.join(WORKLOAD);
        let json = serde_json::to_vec(workload).map_err(Into::into);
        json.and_then(|json| fs::write(&file, json))
            .map_err(Error::file(&file))?;
        self.lab.run(rank)?;
        series::read_round(&folder.join(TIMES), &mut self.ours)?;
        for (runner, all) in &mut self.baselines {
            runner.round(&mut self.lab, workload, all)?;
        }
        Ok(())
    }

    fn add_to(&self, report: &mut Report, settings: &Settings) {
        let spec = self.lab.spec();
        let ours = SystemUnderTest {
            system: SystemUnderTest::OURS,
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
