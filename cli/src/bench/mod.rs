//! `wiresum bench`.

mod allreduce;

use clap::Subcommand;

use crate::failure::Failure;

#[derive(Subcommand)]
pub(crate) enum Bench {
    /// Measure the latency and throughput of AllReduce, beside Open MPI's if asked
    Allreduce(allreduce::Allreduce),
}

impl Bench {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        match self {
            Bench::Allreduce(command) => command.execute(),
        }
    }
}
