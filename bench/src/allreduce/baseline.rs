//! The systems that can be measured beside the library.

use std::fmt;
use std::str::FromStr;

use wiresum_lab::Lab;

use super::mpi::Mpi;
use super::offloaded::Offloaded;
use super::plan::Plan;
use super::report::Subject;
use super::series::Series;
use super::torch::{Backend, Torch};
use super::{Error, Settings};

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
    pub(super) fn prepare(self, settings: &Settings) -> Result<Box<dyn Runner>, Error> {
        Ok(match self {
            Baseline::Mpi => Box::new(Mpi::build(&settings.mpi_args)?),
            Baseline::MpiWiresum => Box::new(Offloaded::build(&settings.mpi_args)?),
            Baseline::Gloo => Box::new(Torch::find(Backend::Gloo)?),
            Baseline::TorchWiresum => Box::new(Torch::find(Backend::Wiresum)?),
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
pub(super) trait Runner {
    /// Runs one round, and adds its times to `all`, which has a series for each size.
    fn round(&self, lab: &mut Lab, plan: &Plan, all: &mut [Series]) -> Result<(), Error>;

    /// Describes the row of `series`. `ours` is the library's row in the same lab.
    fn subject(&self, ours: &Subject, series: &Series) -> Subject;
}
