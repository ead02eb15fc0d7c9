//! The program of `make demo`: the three commands of `wiresum` that it runs, which build in a
//! fraction of the time that all take.

#![allow(dead_code, reason = "the shared modules serve other commands too")]

mod bench {
    pub(crate) mod allreduce;
    pub(crate) mod print;
}
mod data_options;
mod entry;
mod failure;
mod output;
mod placement;
mod relaunch;
mod run;
mod train;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The commands of `wiresum` that `make demo` runs. `make binary` builds all of them
#[derive(Parser)]
#[command(name = "wiresum", version)]
#[allow(clippy::large_enum_variant, reason = "there is one value, made once")]
enum Command {
    Train(train::Train),
    Run(run::Run),
    #[command(subcommand)]
    Bench(Bench),
}

#[derive(Subcommand)]
enum Bench {
    Allreduce(bench::allreduce::Allreduce),
}

fn main() -> ExitCode {
    let command = Command::parse();
    entry::execute(false, || match command {
        Command::Train(command) => command.execute(),
        Command::Run(command) => command.execute(),
        Command::Bench(Bench::Allreduce(command)) => command.execute(),
    })
}
