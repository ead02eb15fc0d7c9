//! Running this same command line once for each rank of a lab.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use wiresum_lab::{Error, Lab, Scratch, Spec};

use crate::failure::Failure;
use crate::output;

/// Marks a process as one of those ranks, and names a folder that it shares with its launcher.
const FOLDER: &str = "WIRESUM_LAUNCHER_FOLDER";

/// Runs this command line as every rank of a new lab. There `Placement::role` gives `Role::Rank`.
pub(crate) fn relaunch(spec: &Spec) -> Result<(), Failure> {
    let relauncher = Relauncher::new()?;
    let outcome = run_in_lab(spec, || relauncher.command());
    Ok(outcome.inspect_err(|error| relauncher.print_complaints(error))?)
}

/// Runs `command()` as every rank of a new lab.
pub(crate) fn run_in_lab(spec: &Spec, command: impl Fn() -> Command) -> Result<(), Error> {
    wiresum_lab::catch_signals()?;
    let mut lab = Lab::build(spec)?;
    lab.run(command)?;
    lab.log_summary();
    Ok(())
}

pub(crate) struct Relauncher {
    scratch: Scratch,
}

impl Relauncher {
    pub(crate) fn new() -> Result<Relauncher, Failure> {
        let scratch = Scratch::new()?;
        Ok(Relauncher { scratch })
    }

    pub(crate) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(this_program());
        command
            .args(env::args_os().skip(1))
            .env(FOLDER, self.folder());
        command
    }

    /// Prints why ranks failed. Most often all have the same reason, and it is given once.
    pub(crate) fn print_complaints(&self, error: &Error) {
        let Error::Ranks(failed) = error else { return };
        let mut printed = Vec::new();
        for rank in failed.ranks() {
            if let Ok(message) = fs::read_to_string(error_file(self.folder(), rank))
                && !printed.contains(&message)
            {
                output::print_error(&message);
                printed.push(message);
            }
        }
    }
}

/// The path gives processes their name in `ps`. The link works when the path no longer does.
pub(crate) fn this_program() -> PathBuf {
    let path = env::current_exe().ok().filter(|path| path.is_file());
    path.unwrap_or_else(|| "/proc/self/exe".into())
}

/// The folder shared with the launcher, if this process is a relaunched rank.
pub(crate) fn launcher_folder() -> Option<PathBuf> {
    env::var_os(FOLDER).map(PathBuf::from)
}

/// The rank that a launcher gave this process.
pub(crate) fn rank() -> Option<usize> {
    env::var("WIRESUM_RANK").ok()?.parse().ok()
}

/// Leaves a failure for the launcher to print. False if there is none to take it.
pub(crate) fn report_to_launcher(failure: &Failure) -> bool {
    launcher_folder().zip(rank()).is_some_and(|(folder, rank)| {
        fs::write(error_file(&folder, rank), failure.to_string()).is_ok()
    })
}

fn error_file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("error-{rank}"))
}
