//! `wiresum bench`.

mod allreduce;
mod train;

use clap::Subcommand;

use crate::failure::Failure;

#[derive(Subcommand)]
pub(crate) enum Bench {
    /// Measure the latency and throughput of AllReduce, beside Open MPI's if asked
    Allreduce(allreduce::Allreduce),
    /// Train on generated data, and measure the time and memory of an epoch
    Train(train::Train),
}

impl Bench {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        match self {
            Bench::Allreduce(command) => command.execute(),
            Bench::Train(command) => command.execute(),
        }
    }
}
