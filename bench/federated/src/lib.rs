//! The time of a federated round: plain, secure, and with Flower's SecAgg+.
//!
//! Each client has two rows and takes one step, so a round is almost all aggregation.

mod results;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use serde::de::DeserializeOwned;
use wiresum_federated::Report;
use wiresum_lab::Scratch;

pub use self::results::Results;
use self::results::{Entry, System};

const FLOWER: &str = include_str!("../../baselines/federated/flower.py");
const ROWS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Run(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::Run(format!("cannot use the benchmark's files: {error}"))
    }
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
    let python = (!settings.flower.is_empty())
        .then(|| wiresum_bench_common::python::with(&["flwr"]))
        .transpose();
    let python = python.map_err(|problem| Error::Usage(format!("--baseline flower: {problem}")))?;
    let scratch = Scratch::new().map_err(|error| Error::Run(error.to_string()))?;
    let folder = scratch.path();
    write_data(folder, settings)?;
    let flower = settings
        .flower
        .iter()
        .map(|&shares| System::Flower { shares });
    let systems: Vec<_> = [System::Plain, System::Secure]
        .into_iter()
        .chain(flower)
        .collect();
    let mut times = vec![Vec::new(); systems.len()];
    for _ in 0..settings.repeats {
        for (system, times) in systems.iter().zip(&mut times) {
            let seconds = match (*system, &python) {
                (System::Flower { shares }, Some(python)) => {
                    flower_rounds(python, settings, shares)?
                }
                (system, _) => our_rounds(folder, settings, system == System::Secure)?,
            };
            times.extend(seconds.into_iter().skip(1));
        }
        if fs::read(folder.join("model-true"))? != fs::read(folder.join("model-false"))? {
            return Err(Error::Run(
                "the secure run gave another model than the plain one".into(),
            ));
        }
    }
    let entries = systems
        .into_iter()
        .zip(times)
        .map(|(system, times)| Entry::new(system, times));
    Ok(Results::new(settings, entries.collect()))
}

/// An IDX file of bytes, and its labels.
fn write_data(folder: &Path, settings: &Settings) -> io::Result<()> {
    let (rows, features) = (ROWS * settings.clients, settings.parameters - 1);
    let head = [0x0802, rows as u32, features as u32].map(u32::to_be_bytes);
    let values = (0..rows * features).map(|at| (at.wrapping_mul(0x9e37_79b9) >> 13) as u8);
    fs::write(
        folder.join("data"),
        head.into_iter().flatten().chain(values).collect::<Vec<_>>(),
    )?;
    fs::write(folder.join("labels"), "0\n1\n".repeat(rows / 2))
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
    let report: Report = output_of(
        command.current_dir(folder).env("WIRESUM_LOG", "error"),
        "wiresum",
    )?;
    if report
        .history
        .iter()
        .any(|round| round.survivors != clients)
    {
        return Err(Error::Run("a round went on without some client".into()));
    }
    Ok(report.history.iter().map(|round| round.seconds).collect())
}

fn flower_rounds(python: &Path, settings: &Settings, shares: usize) -> Result<Vec<f64>, Error> {
    let numbers = [
        settings.clients,
        settings.parameters,
        settings.rounds as usize + 1,
        shares,
    ];
    let mut command = Command::new(python);
    command
        .args(["-c", FLOWER])
        .args(numbers.map(|number| number.to_string()));
    command
        .env("PYTHONSAFEPATH", "1")
        .env("FLWR_TELEMETRY_ENABLED", "0");
    output_of(&mut command, "Flower")
}

fn output_of<T: DeserializeOwned>(command: &mut Command, name: &str) -> Result<T, Error> {
    let failed = |why: String| Error::Run(format!("the run of {name} failed: {why}"));
    let output = command
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output();
    let output = output.map_err(|error| failed(error.to_string()))?;
    match output.status.code() {
        Some(0) => {
            serde_json::from_slice(&output.stdout).map_err(|error| failed(error.to_string()))
        }
        Some(2) => Err(Error::Usage(format!("{name} refused its options"))),
        _ => Err(failed(output.status.to_string())),
    }
}
