//! The systems that can be measured beside the library.

pub(crate) mod coprocess;
pub(crate) mod mpi;
mod mpi_offload;
mod mpi_rank;
mod torch;

use std::fmt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use wiresum_collective::{Config, Protocol, Transport};
use wiresum_lab::Lab;

use crate::baseline::mpi::Mpi;
use crate::baseline::mpi_offload::MpiOffload;
use crate::locality::Locality;
use crate::machine::Machine;

use crate::baseline::torch::{Backend, Torch};
use crate::report::SystemUnderTest;
use crate::series::Series;
use crate::workload::Workload;
use crate::{Error, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Baseline {
    /// Open MPI.
    Mpi,
    /// The same program with our component.
    MpiWiresum,
    /// `torch.distributed` with its Gloo backend.
    Gloo,
    /// The same script with our backend.
    TorchWiresum,
}

impl Baseline {
    /// In the order of their rows.
    pub const ALL: &[Baseline] = &[
        Baseline::Mpi,
        Baseline::MpiWiresum,
        Baseline::Gloo,
        Baseline::TorchWiresum,
    ];

    /// The value of `--baseline`, and of `system` in the results.
    pub fn name(self) -> &'static str {
        match self {
            Baseline::Mpi => "mpi",
            Baseline::MpiWiresum => "mpi-wiresum",
            Baseline::Gloo => "gloo",
            Baseline::TorchWiresum => "torch-wiresum",
        }
    }

    /// Finds or builds what it needs, so that a lack shows before anything is measured.
    pub(crate) fn prepare(self, settings: &Settings) -> Result<Box<dyn Runner>, Error> {
        Ok(match self {
            Baseline::Mpi => Box::new(Mpi::build(&settings.mpi_args)?),
            Baseline::MpiWiresum => Box::new(MpiOffload::build(&settings.mpi_args)?),
            Baseline::Gloo => Box::new(Torch::find(Backend::Gloo, settings)?),
            Baseline::TorchWiresum => Box::new(Torch::find(Backend::Wiresum, settings)?),
        })
    }

    /// Refuses what cannot run beside a rank of a job on a running switch.
    pub(crate) fn check_for_rank(self, config: &Config, settings: &Settings) -> Result<(), Error> {
        let reason = match self {
            Baseline::Mpi if !mpi_rank::can_start() => {
                "Open MPI's ranks meet only under its own mpirun, or srun --mpi=pmix or pmi2"
            }
            Baseline::Mpi if !settings.mpi_args.is_empty() => {
                "--mpi-args is for an mpirun that -n starts; give them to the launcher instead"
            }
            Baseline::MpiWiresum => "only a lab can tell that its calls went through the switch",
            Baseline::TorchWiresum if config.protocol == Protocol::SwitchMl => {
                "our PyTorch backend does not speak switchml, which has one job at a time"
            }
            Baseline::TorchWiresum if config.transport == Transport::AfXdp => {
                "with the afxdp transport, this rank already holds the interface"
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!(
            "--baseline {self} needs -n here: {reason}"
        )))
    }

    /// As [`Baseline::prepare`], for one that [`Baseline::check_for_rank`] has let pass.
    pub(crate) fn prepare_for_rank(
        self,
        settings: &Settings,
    ) -> Result<Box<dyn CoprocessRunner>, Error> {
        Ok(match self {
            Baseline::Mpi => Box::new(Mpi::build(&mpi_rank::given_parameters())?),
            Baseline::MpiWiresum => unreachable!("it is refused"),
            Baseline::Gloo => Box::new(Torch::find(Backend::Gloo, settings)?),
            Baseline::TorchWiresum => Box::new(Torch::find(Backend::Wiresum, settings)?),
        })
    }
}

impl FromStr for Baseline {
    type Err = Error;

    fn from_str(text: &str) -> Result<Baseline, Error> {
        let mut all = Baseline::ALL.iter().copied();
        all.find(|baseline| baseline.name() == text)
            .ok_or_else(|| Error::Invalid(format!("there is no baseline {text:?}")))
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A baseline that is ready to run.
pub(crate) trait Runner {
    /// Runs one round, and adds its times to `all`, which has a series for each size.
    fn round(&self, lab: &mut Lab, workload: &Workload, all: &mut [Series]) -> Result<(), Error>;

    /// Describes the row of `series`. `ours` is the library's row in the same lab.
    fn system_under_test(&self, ours: &SystemUnderTest, series: &Series) -> SystemUnderTest;

    /// Adds its version.
    fn describe(&self, machine: &mut Machine);
}

/// A baseline that can also run as a [`Coprocess`](crate::baseline::coprocess::Coprocess).
pub(crate) trait CoprocessRunner: Runner {
    /// The command of this rank's process. Rank 0's may listen at `store`, and writes each
    /// round's times into `folder`.
    fn coprocess_command(
        &self,
        locality: &Locality,
        store: &str,
        folder: &Path,
    ) -> Result<Command, Error>;

    /// The line that asks it for one round.
    fn request(&self, ranks: usize, workload: &Workload, all: &[Series]) -> String;
}
