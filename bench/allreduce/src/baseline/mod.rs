//! The systems that can be measured beside the library.

pub(crate) mod coprocess;
pub(crate) mod echo;
mod log;
mod mpi;
mod mpi_offload;
mod mpi_rank;
pub(crate) mod runner;
mod torch;

use std::path::Path;
use std::process::Command;

use wiresum_collective::{Config, Protocol};

use self::echo::Echo;
use self::mpi::Mpi;
use self::mpi_offload::MpiOffload;
use self::runner::{CoprocessRunner, Runner};
use self::torch::Torch;
use crate::{Baseline, Error, Settings};

/// Whether the Open MPI baseline can be built here.
pub fn check_mpi() -> Result<(), Error> {
    Mpi::build(&[]).map(drop)
}

/// Finds or builds what it needs, so that a lack shows before anything is measured. `folder` and
/// `rank` are those of [`in_labs`](crate::in_labs).
pub(crate) fn prepare<'a>(
    baseline: Baseline,
    settings: &Settings,
    folder: &'a Path,
    rank: &'a dyn Fn() -> Command,
) -> Result<Box<dyn Runner + 'a>, Error> {
    Ok(match baseline {
        Baseline::Echo => Box::new(Echo { folder, rank }),
        Baseline::Mpi => Box::new(Mpi::build(&settings.mpi_args)?),
        Baseline::MpiWiresum => Box::new(MpiOffload::build(&settings.mpi_args)?),
        Baseline::Gloo | Baseline::TorchWiresum => Box::new(Torch::find(baseline, settings)?),
    })
}

/// Refuses what cannot run beside a rank of a job on a running switch.
pub(crate) fn check_for_rank(
    baseline: Baseline,
    config: &Config,
    settings: &Settings,
) -> Result<(), Error> {
    let reason = match baseline {
        Baseline::Mpi if !mpi_rank::can_start() => {
            "Open MPI's ranks meet only under its own mpirun, or srun --mpi=pmix or pmi2"
        }
        Baseline::Mpi if !settings.mpi_args.is_empty() => {
            "--mpi-args is for an mpirun that -n starts; give them to the launcher instead"
        }
        Baseline::MpiWiresum => "only a lab can tell that its calls went through the switch",
        Baseline::TorchWiresum if config.protocol == Protocol::SwitchMl => {
            "switchml has one job at a time, and this rank is in it"
        }
        Baseline::TorchWiresum if config.transport.is_exclusive() => {
            "this rank's transport already holds the interface"
        }
        Baseline::Echo => "only a lab can put a reflector in the switch's place",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!(
        "--baseline {baseline} needs -n here: {reason}"
    )))
}

/// As [`prepare`], for one that [`check_for_rank`] has let pass.
pub(crate) fn prepare_for_rank(
    baseline: Baseline,
    settings: &Settings,
) -> Result<Box<dyn CoprocessRunner>, Error> {
    Ok(match baseline {
        Baseline::Mpi => Box::new(Mpi::build(&mpi_rank::given_parameters())?),
        Baseline::MpiWiresum | Baseline::Echo => unreachable!("it is refused"),
        Baseline::Gloo | Baseline::TorchWiresum => Box::new(Torch::find(baseline, settings)?),
    })
}
