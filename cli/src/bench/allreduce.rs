//! `wiresum bench allreduce`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wiresum_bench_allreduce::{
    self as allreduce, Baseline, ElementType, Error, Load, Report, Settings, Size,
};
use wiresum_lab::Spec;

use super::print::print_report;
use crate::failure::Failure;
use crate::placement::{Placement, Role, parse_workers};
use crate::relaunch::{self, Relauncher};

const EXAMPLES: &str = "\
Examples:
  wiresum bench allreduce -n 2 --sizes 32,1KiB
  sudo wiresum bench allreduce --engine xdp --sweep-workers 2,4,8 --sizes 32 --baseline mpi
  sudo wiresum bench allreduce -n 1 --engine xdp --transport afxdp --sizes 32 --baseline echo
  sudo wiresum bench allreduce -n 2 --engine xdp --baseline gloo --baseline torch-wiresum
  wiresum bench allreduce -n 2 --sizes 4..1MiB --repeats 5 --csv run.csv --hdr-log run.hlog
  sudo wiresum bench allreduce -n 2 --engine xdp --sizes 32 --breakdown --load 1000,10000,100000
  mpirun wiresum bench allreduce --switch 10.0.0.1:9471 --baseline mpi --json";

/// One item of `--sizes`. It has a name because clap would read a nested `Vec` as groups of values.
type Sizes = Vec<Size>;

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Allreduce {
    /// The lengths of one rank's vector, in bytes, KiB, MiB or GiB; 4..1MiB is the powers of two
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "32,1KiB,4MiB",
        value_parser = Size::parse_range
    )]
    sizes: Vec<Sizes>,
    /// Open loop: calls are due at this rate, and timed from when they were due; a list is a sweep
    #[arg(long, value_name = "CALLS_PER_SECOND", value_delimiter = ',')]
    load: Vec<Load>,
    /// Split the mean into time in the host, on the network, in the switch, and waiting for the last rank
    #[arg(long)]
    breakdown: bool,
    /// The elements' type: i32, f16, bf16, f32 or f64
    #[arg(long = "type", value_name = "TYPE", default_value = "i32")]
    element: ElementType,
    /// How wiresum sums floats: exactly, or in scaled blocks at a bounded error
    #[arg(long, default_value = "exact", value_parser = ["exact", "block"])]
    precision: String,
    /// Timed calls for each size, over all repeats [default: as many as fit in 0.3 s a repeat]
    #[arg(long, value_name = "K")]
    iterations: Option<u64>,
    /// Untimed calls before each size of each repeat, such as 200ms or 2s
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = allreduce::parse_warm_up)]
    warm_up: Duration,
    /// Measure in this many rounds, in which the systems take turns
    #[arg(long, value_name = "K", default_value_t = 3)]
    repeats: u64,
    /// Also measure this system, on the same links and cores; echo only sends the packets back
    #[arg(long, value_parser = baselines())]
    baseline: Vec<Baseline>,
    /// Further arguments for mpirun, split as a shell would; they override ours
    #[arg(
        long,
        value_name = "ARGS",
        allow_hyphen_values = true,
        requires = "baseline"
    )]
    mpi_args: Option<String>,
    /// A label for the results
    #[arg(long)]
    name: Option<String>,
    /// Repeat the run with each of these numbers of workers, in place of -n
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = parse_workers)]
    sweep_workers: Vec<usize>,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// Also write the results to this file, one row each
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also write every repeat's histogram to this file, as HdrHistogram's interval log
    #[arg(long, value_name = "FILE")]
    hdr_log: Option<PathBuf>,
    #[command(flatten)]
    placement: Placement,
}

fn baselines() -> impl TypedValueParser<Value = Baseline> {
    PossibleValuesParser::new(Baseline::ALL.iter().map(|baseline| baseline.name()))
        .try_map(|name| name.parse::<Baseline>())
}

impl Allreduce {
    pub(crate) fn execute(mut self) -> Result<(), Failure> {
        let settings = self.settings()?;
        self.placement.checks_sums = true;
        if let Some(&first) = self.sweep_workers.first() {
            self.placement.workers = Some(first);
        }
        match (self.placement.role()?, relaunch::launcher_folder()) {
            (Role::Launcher(spec), _) => self.publish(&in_labs(&self.sweep(spec), &settings)?),
            (Role::Rank(config), Some(folder)) => Ok(allreduce::as_rank_in_lab(&config, &folder)?),
            (Role::Rank(config), None) => match allreduce::as_rank(&config, &settings)? {
                Some(report) => self.publish(&report),
                None => Ok(()),
            },
            (Role::Alone, _) => Err(Failure::usage(
                "bench allreduce needs a switch: start one with -n N, or name one with --switch",
            )),
        }
    }

    fn settings(&self) -> Result<Settings, Failure> {
        let mpi_args = self.mpi_args.as_deref().unwrap_or_default();
        let mpi_args = shlex::split(mpi_args).ok_or_else(|| {
            Failure::usage(format!(
                "--mpi-args {mpi_args:?} has a quote that is not closed"
            ))
        })?;
        Ok(Settings {
            sizes: self.sizes.concat(),
            loads: self.load.clone(),
            breakdown: self.breakdown,
            element: self.element,
            block: self.precision == "block",
            iterations: self.iterations,
            warm_up: self.warm_up,
            repeats: self.repeats,
            name: self.name.clone(),
            baselines: self.baseline.clone(),
            mpi_args,
            csv: self.csv.clone(),
            hdr_log: self.hdr_log.clone(),
        })
    }

    fn sweep(&self, first: Spec) -> Vec<Spec> {
        let mut specs = vec![first; self.sweep_workers.len().max(1)];
        for (spec, &workers) in specs.iter_mut().zip(&self.sweep_workers) {
            spec.workers = workers;
        }
        specs
    }

    fn publish(&self, report: &Report) -> Result<(), Failure> {
        // Neither failure should cost the other copy of a long run.
        let saved = report.save();
        print_report(report, self.json)?;
        Ok(saved?)
    }
}

fn in_labs(specs: &[Spec], settings: &Settings) -> Result<Report, Failure> {
    wiresum_lab::catch_signals()?;
    let relauncher = Relauncher::new()?;
    let report = allreduce::in_labs(specs, settings, relauncher.folder(), || {
        relauncher.command()
    });
    if let Err(Error::Lab(error)) = &report {
        relauncher.print_complaints(error);
    }
    Ok(report?)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::new(error.is_usage(), error)
    }
}
