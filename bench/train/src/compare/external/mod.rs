//! Other trainers, each driven by a Python script that tunes it and then times it.

mod export;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wiresum_lab::Lab;
use wiresum_trainer::Family;

pub(crate) use self::export::{export, write_libsvm};
use super::run::HistoryPoint;
use super::{Error, files};

const SCRIPTS: [(&str, &str); 7] = [
    (
        "harness.py",
        include_str!("../../../../baselines/train/harness.py"),
    ),
    (
        "problem.py",
        include_str!("../../../../baselines/train/problem.py"),
    ),
    (
        "tuning.py",
        include_str!("../../../../baselines/train/tuning.py"),
    ),
    (
        "peer_liblinear.py",
        include_str!("../../../../baselines/train/peer_liblinear.py"),
    ),
    (
        "run_reader.py",
        include_str!("../../../../baselines/train/run_reader.py"),
    ),
    (
        "peer_sklearn.py",
        include_str!("../../../../baselines/train/peer_sklearn.py"),
    ),
    (
        "peer_torch.py",
        include_str!("../../../../baselines/train/peer_torch.py"),
    ),
];

/// Another trainer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    /// LIBLINEAR.
    Liblinear,
    /// scikit-learn.
    Sklearn,
    /// PyTorch over Gloo.
    Torch,
}

impl Peer {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Peer::Liblinear => "liblinear",
            Peer::Sklearn => "sklearn",
            Peer::Torch => "torch",
        }
    }

    /// Why it cannot be compared on this model, if so.
    pub(crate) fn unsupported(self, family: Family) -> Option<&'static str> {
        match (self, family) {
            (Peer::Liblinear, Family::Softmax) => {
                Some("not run: it fits one class against the rest, which is another problem")
            }
            (Peer::Liblinear, Family::Poisson) => Some("not run: it has no Poisson model"),
            _ => None,
        }
    }

    /// Finds an interpreter for it, and puts the scripts in `folder`.
    pub(crate) fn install(self, folder: &Path) -> Result<ExternalTrainer, Error> {
        let packages = match self {
            Peer::Liblinear => "liblinear-multicore scipy",
            Peer::Sklearn => "scikit-learn",
            Peer::Torch => "torch scipy",
        };
        let name = self.name();
        let python = wiresum_bench_common::python::with(&[name, "scipy"]).map_err(|problem| {
            Error::Invalid(format!(
                "--baseline {name}: {problem}, or install it with `python3 -m pip install \
                 {packages}`"
            ))
        })?;
        for (name, text) in SCRIPTS {
            files::write(&folder.join(name), |file| file.write_all(text.as_bytes()))?;
        }
        Ok(ExternalTrainer {
            peer: self,
            python,
            folder: folder.to_owned(),
        })
    }
}

/// A peer that can be run.
pub(crate) struct ExternalTrainer {
    pub(crate) peer: Peer,
    python: PathBuf,
    folder: PathBuf,
}

/// A peer's options, and how long it is to work: its epochs, iterations or tolerance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    pub(crate) options: Value,
    pub(crate) effort: usize,
}

/// What a peer is asked. Without a `choice` it tunes, and answers with its best trial.
pub(crate) struct Request<'a> {
    pub(crate) choice: Option<&'a Hyperparameters>,
    pub(crate) batch: Option<usize>,
    pub(crate) target: f64,
    pub(crate) time_limit: f64,
}

#[derive(Deserialize)]
pub(crate) struct Response {
    pub(crate) version: String,
    pub(crate) choice: Hyperparameters,
    pub(crate) seconds: f64,
    pub(crate) wait_seconds: f64,
    /// Tuning's shorter fits with the same options.
    pub(crate) history: Vec<HistoryPoint>,
    #[serde(skip)]
    pub(crate) weights: Vec<f64>,
    /// Tuning ran out of time.
    #[serde(skip)]
    pub(crate) cut_short: bool,
}

impl ExternalTrainer {
    /// Runs on the cores of the lab's workers. `None` means that no fit ended in time.
    pub(crate) fn run(&self, lab: &Lab, request: &Request<'_>) -> Result<Option<Response>, Error> {
        let mut cpus: Vec<_> = (0..lab.spec().workers).map(|rank| lab.cpu(rank)).collect();
        cpus.sort_unstable();
        cpus.dedup();
        let fields = json!({
            "choice": request.choice,
            "batch": request.batch,
            "target": request.target,
            "time_limit": request.time_limit,
            "cpus": cpus,
            "verbose": tracing::enabled!(tracing::Level::DEBUG),
        });
        files::write_json(&self.folder.join("request.json"), &fields)?;
        let _ = fs::remove_file(self.folder.join("store"));
        let threads = if self.peer == Peer::Torch {
            1
        } else {
            cpus.len()
        };
        let command = || {
            let mut command = self.command(&format!("run_{}.py", self.peer.name()));
            let pools = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];
            command.envs(pools.map(|pool| (pool, threads.to_string())));
            command
        };
        if self.peer == Peer::Torch {
            lab.run_without_switch(command)
                .map_err(|error| self.failed(error))?;
        } else {
            let status = lab.run_instead_of_switch(command())?;
            if !status.success() {
                return Err(self.failed(status));
            }
        }
        self.response()
    }

    fn response(&self) -> Result<Option<Response>, Error> {
        let cut_short = fs::remove_file(self.folder.join("cut-short")).is_ok();
        if cut_short && !self.response_file().exists() {
            return Ok(None);
        }
        let mut response: Response = files::take_json(&self.response_file())?;
        let path = self.folder.join("weights");
        let bytes = fs::read(&path).map_err(Error::file(&path))?;
        let words = bytes.as_chunks().0.iter().copied();
        response.weights = words.map(f64::from_ne_bytes).collect();
        response.cut_short = cut_short;
        Ok(Some(response))
    }

    pub(crate) fn response_file(&self) -> PathBuf {
        self.folder.join("response.json")
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg(self.folder.join(script)).arg(&self.folder);
        // The scripts import each other, and standard output is for our results alone.
        command.env_remove("PYTHONSAFEPATH");
        command.stdout(std::io::stderr());
        command
    }

    pub(crate) fn failed(&self, how: impl std::fmt::Display) -> Error {
        Error::Failed(format!(
            "the baseline {} failed under {}: {how}",
            self.peer.name(),
            self.python.display()
        ))
    }
}
