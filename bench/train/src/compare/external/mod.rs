//! Other trainers, each driven by a Python script that tunes it and then times it.

mod export;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wiresum_bench_common::{files, python};
use wiresum_lab::{Binding, Lab, Supervisor};
use wiresum_trainer::Family;

pub(crate) use self::export::{export, write_libsvm};
use super::Baseline;
use super::run::HistoryPoint;
use crate::Error;

macro_rules! scripts {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../../../baselines/train/", $name)))),*]
    };
}

const SCRIPTS: [(&str, &str); 7] = scripts![
    "harness.py",
    "problem.py",
    "tuning.py",
    "run_liblinear.py",
    "run_reader.py",
    "run_sklearn.py",
    "run_torch.py"
];

/// One that is installed, and can be run.
pub(crate) struct ExternalTrainer {
    pub(crate) baseline: Baseline,
    python: PathBuf,
    folder: PathBuf,
}

/// A trainer's options, and how long it is to work: its epochs, iterations or tolerance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hyperparameters {
    pub(crate) options: Value,
    pub(crate) effort: usize,
}

/// What a trainer is asked. Without a `choice` it tunes, and answers with its best trial.
#[derive(Serialize)]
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
    /// Finds an interpreter for it, and puts the scripts in `folder`.
    pub(crate) fn find(baseline: Baseline, folder: &Path) -> Result<ExternalTrainer, Error> {
        let packages = match baseline {
            Baseline::Liblinear => "liblinear-multicore scipy",
            Baseline::Sklearn => "scikit-learn",
            Baseline::Torch => "torch scipy",
            Baseline::Unconnected => unreachable!("it is our own trainer"),
        };
        let python = python::find(&[baseline.name(), "scipy"]).map_err(|problem| {
            Error::Invalid(format!(
                "--baseline {baseline}: {problem}, or install it with `python3 -m pip install \
                 {packages}`"
            ))
        })?;
        for (name, text) in SCRIPTS {
            files::write(&folder.join(name), text)?;
        }
        Ok(ExternalTrainer {
            baseline,
            python,
            folder: folder.to_owned(),
        })
    }

    /// Why it cannot be compared on this model, if so.
    pub(crate) fn unsupported(&self, family: Family) -> Option<&'static str> {
        match (self.baseline, family) {
            (Baseline::Liblinear, Family::Softmax) => {
                Some("not run: it fits one class against the rest, which is another problem")
            }
            (Baseline::Liblinear, Family::Poisson) => Some("not run: it has no Poisson model"),
            _ => None,
        }
    }

    /// Runs on the cores of the lab's workers. `None` means that no fit ended in time.
    pub(crate) fn run(&self, lab: &Lab, request: &Request<'_>) -> Result<Option<Response>, Error> {
        let cpus = BTreeSet::from_iter(lab.rank_cpus());
        let mut fields = json!(request);
        fields["cpus"] = json!(cpus);
        fields["verbose"] = json!(tracing::enabled!(tracing::Level::DEBUG));
        files::write_json(&self.folder.join("request.json"), &fields)?;
        let _ = fs::remove_file(self.folder.join("store"));
        let is_torch = self.baseline == Baseline::Torch;
        let threads = if is_torch { 1 } else { cpus.len() };
        let command = || {
            let mut command = self.command(&format!("run_{}.py", self.baseline));
            let pools = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];
            command.envs(pools.map(|pool| (pool, threads.to_string())));
            command
        };
        if is_torch {
            lab.run_without_switch(command)
                .map_err(|error| self.failed(error))?;
        } else {
            self.check(lab.run_instead_of_switch(command())?)?;
        }
        self.response()
    }

    fn response(&self) -> Result<Option<Response>, Error> {
        let cut_short = fs::remove_file(self.folder.join("cut-short")).is_ok();
        if cut_short && !self.response_file().exists() {
            return Ok(None);
        }
        let mut response: Response = files::take_json(&self.response_file())?;
        let bytes = files::read(&self.folder.join("weights"))?;
        let words = bytes.as_chunks().0.iter().copied();
        response.weights = words.map(f64::from_ne_bytes).collect();
        response.cut_short = cut_short;
        Ok(Some(response))
    }

    /// Runs a script that takes one file, and returns its response.
    pub(crate) fn run_script<T: DeserializeOwned>(
        &self,
        script: &str,
        file: &Path,
    ) -> Result<T, Error> {
        let mut command = self.command(script);
        command.arg(file);
        self.check(Supervisor::run(command, Binding::default())?)?;
        Ok(files::take_json(&self.response_file())?)
    }

    fn check(&self, status: ExitStatus) -> Result<(), Error> {
        status
            .success()
            .then_some(())
            .ok_or_else(|| self.failed(status))
    }

    fn response_file(&self) -> PathBuf {
        self.folder.join("response.json")
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new(&self.python);
        command.arg(self.folder.join(script)).arg(&self.folder);
        // The scripts import each other, and standard output is for our results alone.
        command.env_remove("PYTHONSAFEPATH");
        command.stdout(std::io::stderr());
        command
    }

    fn failed(&self, how: impl std::fmt::Display) -> Error {
        Error::Failed(format!(
            "the baseline {} failed under {}: {how}",
            self.baseline,
            self.python.display()
        ))
    }
}
