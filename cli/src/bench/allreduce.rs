//! `wiresum bench allreduce`.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wiresum_bench::allreduce::{self, Baseline, ElementType, Error, Report, Settings, Size};
use wiresum_lab::Spec;

use crate::failure::Failure;
use crate::output;
use crate::placement::{Placement, Role, parse_workers};
use crate::relaunch::{self, Relauncher};

const EXAMPLES: &str = "\
Examples:
  wiresum bench allreduce -n 2 --sizes 32,1KiB
  sudo wiresum bench allreduce --engine xdp --sweep-workers 2,4,8 --sizes 32 --baseline mpi
  sudo wiresum bench allreduce -n 2 --engine xdp --baseline gloo --baseline torch-wiresum
  srun wiresum bench allreduce --switch 10.0.0.1:9471 --json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Allreduce {
    /// The lengths of one rank's vector, in bytes, KiB, MiB or GiB
    #[arg(long, value_delimiter = ',', default_value = "32,1KiB,4MiB")]
    sizes: Vec<Size>,
    /// The elements' type: i32, f32 or f64
    #[arg(long = "type", value_name = "TYPE", default_value = "i32")]
    element: ElementType,
    /// Timed calls for each size [default: as many as fit in about a second]
    #[arg(long, value_name = "K")]
    iterations: Option<u64>,
    /// Also measure this system, on the same links and cores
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
        self.placement.workers = self
            .sweep_workers
            .first()
            .copied()
            .or(self.placement.workers);
        match (self.placement.role()?, relaunch::launcher_folder()) {
            (Role::Launcher(spec), _) => self.print(&in_labs(&self.sweep(spec), &settings)?),
            (Role::Rank(config), Some(folder)) => Ok(allreduce::as_rank_in_lab(&config, &folder)?),
            (Role::Rank(config), None) => {
                let report = allreduce::as_rank(&config, &settings)?;
                if config.rank == 0 {
                    self.print(&report)
                } else {
                    Ok(())
                }
            }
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
        let mut settings = Settings::new(self.sizes.clone());
        settings.element = self.element;
        settings.iterations = self.iterations;
        settings.name = self.name.clone();
        settings.baselines = self.baseline.clone();
        settings.mpi_args = mpi_args;
        Ok(settings)
    }

    fn sweep(&self, first: Spec) -> Vec<Spec> {
        let mut specs = vec![first; self.sweep_workers.len().max(1)];
        for (spec, &workers) in specs.iter_mut().zip(&self.sweep_workers) {
            spec.workers = workers;
        }
        specs
    }

    fn print(&self, report: &Report) -> Result<(), Failure> {
        if self.json {
            output::print_json(report)
        } else {
            output::print(report)
        }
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
