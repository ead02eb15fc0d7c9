//! The time of a federated round: plain, secure, and with Flower's SecAgg+.
//!
//! Each client has two rows and takes one step, so a round is almost all aggregation.

mod results;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::de::DeserializeOwned;
use wiresum_bench_common::files::{self, FileError};
use wiresum_bench_common::python;
use wiresum_federated::Report;
use wiresum_lab::{Binding, Scratch, Supervisor};

pub use self::results::Results;
use self::results::System;

const FLOWER: &str = include_str!("../../baselines/federated/flower.py");
const ROWS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Run(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Lab(#[from] wiresum_lab::Error),
}

pub struct Settings {
    /// The `wiresum` binary, and the options that choose its engine.
    pub program: PathBuf,
    pub placement: Vec<String>,
    pub clients: usize,
    pub parameters: usize,
    /// Timed rounds in a run. One more comes first, and is left out as start-up.
    pub rounds: u32,
    pub repeats: u32,
    /// Flower runs with each of these numbers of shares.
    pub flower: Vec<usize>,
}

/// The systems take turns, on the same cores.
pub fn run(settings: &Settings) -> Result<Results, Error> {
    let python = (!settings.flower.is_empty()).then(|| python::find(&["flwr"]));
    let missing = |problem| Error::Usage(format!("--baseline flower: {problem}"));
    let python = python.transpose().map_err(missing)?;
    let scratch = Scratch::new()?;
    let folder = scratch.path();
    write_data(folder, settings)?;
    let mut systems = vec![(System::Plain, Vec::new()), (System::Secure, Vec::new())];
    let flower = |&shares| (System::Flower { shares }, Vec::new());
    systems.extend(settings.flower.iter().map(flower));
    for _ in 0..settings.repeats {
        for (system, times) in &mut systems {
            let seconds = match (*system, &python) {
                (System::Flower { shares }, Some(python)) => {
                    flower_rounds(folder, python, settings, shares)?
                }
                (system, _) => our_rounds(folder, settings, system == System::Secure)?,
            };
            times.extend(seconds.into_iter().skip(1));
        }
        if files::read(&folder.join("model-true"))? != files::read(&folder.join("model-false"))? {
            return Err(Error::Run(
                "the secure run gave another model than the plain one".into(),
            ));
        }
    }
    Ok(Results::new(settings.clients, settings.parameters, systems))
}

/// An IDX file of bytes, and its labels.
fn write_data(folder: &Path, settings: &Settings) -> Result<(), FileError> {
    let (rows, features) = (ROWS * settings.clients, settings.parameters - 1);
    let head = [0x0802, rows as u32, features as u32].map(u32::to_be_bytes);
    let values = (0..rows * features).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 13) as u8);
    let data = Vec::from_iter(head.into_iter().flatten().chain(values));
    files::write(&folder.join("data"), data)?;
    files::write(&folder.join("labels"), "0\n1\n".repeat(rows / 2))
}

fn our_rounds(folder: &Path, settings: &Settings, secure: bool) -> Result<Vec<f64>, Error> {
    let (clients, rounds) = (settings.clients, settings.rounds + 1);
    let line = format!(
        "fed simulate data --labels labels --clients {clients} --rounds {rounds} --local-steps 1 \
         --algorithm fedavg --step 1e-5 --output model-{secure} --json"
    );
    let mut command = Command::new(&settings.program);
    command
        .args(line.split(' '))
        .args(secure.then_some("--secure"))
        .args(&settings.placement);
    command.current_dir(folder).env("WIRESUM_LOG", "error");
    let Report { history, .. } = output_of(command, "wiresum", folder)?;
    if history.iter().any(|round| round.survivors != clients) {
        return Err(Error::Run("a round went on without some client".into()));
    }
    Ok(history.iter().map(|round| round.seconds).collect())
}

fn flower_rounds(
    folder: &Path,
    python: &Path,
    settings: &Settings,
    shares: usize,
) -> Result<Vec<f64>, Error> {
    let rounds = settings.rounds as usize + 1;
    let numbers = [settings.clients, settings.parameters, rounds, shares];
    let mut command = Command::new(python);
    command
        .args(["-c", FLOWER])
        .args(numbers.map(|number| number.to_string()))
        .env("PYTHONSAFEPATH", "1")
        .env("FLWR_TELEMETRY_ENABLED", "0");
    output_of(command, "Flower", folder)
}

fn output_of<T: DeserializeOwned>(
    mut command: Command,
    name: &str,
    folder: &Path,
) -> Result<T, Error> {
    let file = folder.join("output.json");
    let output = File::create(&file).map_err(FileError::at(&file))?;
    command.stdin(Stdio::null()).stdout(output);
    let status = Supervisor::run(command, Binding::default())?;
    match status.code() {
        Some(0) => Ok(files::read_json(&file)?),
        Some(2) => Err(Error::Usage(format!("{name} refused its options"))),
        _ => Err(Error::Run(format!("the run of {name} failed: {status}"))),
    }
}
