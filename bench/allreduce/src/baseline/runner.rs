//! What the benchmark needs of a baseline.

use std::path::Path;
use std::process::Command;

use wiresum_lab::Lab;

use crate::Error;
use crate::locality::Locality;
use crate::machine::Machine;
use crate::series::Series;
use crate::system::SystemUnderTest;
use crate::workload::Workload;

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
