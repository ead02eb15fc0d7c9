//! The PyTorch baselines: runs `torch_rank.py` on a lab's hosts, links and cores.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use wiresum_lab::{Lab, Scratch};

use super::baseline::Runner;
use super::plan::{Plan, WARM_UP};
use super::report::Subject;
use super::series::{self, Series};
use super::{Baseline, Error, TIMES};

const SCRIPT: &str = "torch_rank.py";
const LOG_LINES: usize = 15;
/// How Gloo's threads are scheduled, by the numbers in the script.
const PLACEMENTS: [&str; 4] = ["pinned", "pinned_batch", "free", "free_batch"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Backend {
    Gloo,
    Wiresum,
}

pub(super) struct Torch {
    backend: Backend,
    python: PathBuf,
}

impl Torch {
    pub(super) fn find(backend: Backend) -> Result<Torch, Error> {
        let (modules, remedy): (&[&str], _) = match backend {
            Backend::Gloo => (&["torch", "numpy"], "PyTorch (scripts/setup-python torch)"),
            Backend::Wiresum => (
                &["torch", "wiresum"],
                "PyTorch and our package (pip install torch integrations/python)",
            ),
        };
        let python = crate::python::with(modules);
        let python = python.map_err(|cause| Error::NoTorch { remedy, cause })?;
        Ok(Torch { backend, python })
    }

    fn rank(
        &self,
        lab: &Lab,
        plan: &Plan,
        all: &[Series],
        folder: &Scratch,
    ) -> impl Fn() -> Command + use<> {
        let backend = match self.backend {
            Backend::Gloo => "gloo",
            Backend::Wiresum => "wiresum",
        };
        let work = serde_json::json!({
            "backend": backend,
            "warm_up": WARM_UP,
            "plan": plan,
            "cpus": Vec::from_iter((0..lab.spec().workers).map(|rank| lab.cpu(rank))),
            "placements": Vec::from_iter(all.iter().map(|series| series.algorithm)),
        });
        let interface = lab.network().map_or("lo".into(), |network| {
            network.worker(0).interfaces()[0].clone()
        });
        let (python, script) = (self.python.clone(), folder.path().join(SCRIPT));
        move || {
            let mut command = Command::new(&python);
            command.arg(&script).arg(work.to_string());
            command.env("GLOO_SOCKET_IFNAME", &interface);
            command
        }
    }
}

impl Runner for Torch {
    fn round(&self, lab: &mut Lab, plan: &Plan, all: &mut [Series]) -> Result<(), Error> {
        // A folder for each round, since the ranks meet through a file in it.
        let folder = Scratch::new()?;
        let [script, log, times] = [SCRIPT, "log", TIMES].map(|name| folder.path().join(name));
        fs::write(&script, include_str!("torch_rank.py")).map_err(Error::file(&script))?;
        let output = File::create(&log).map_err(Error::file(&log))?;
        let rank = self.rank(lab, plan, all, &folder);
        let logged = || {
            let mut command = rank();
            if let (Ok(stdout), Ok(stderr)) = (output.try_clone(), output.try_clone()) {
                command.stdout(stdout).stderr(stderr);
            }
            command
        };
        let ended = match self.backend {
            Backend::Gloo => lab.run_without_switch(logged),
            Backend::Wiresum => lab.run(logged),
        };
        if let Err(ranks @ wiresum_lab::Error::Ranks(_)) = ended {
            return Err(Error::Torch {
                ranks: ranks.to_string(),
                log: last_lines(&fs::read(&log).unwrap_or_default()),
            });
        }
        ended?;
        series::absorb(&times, all)
    }

    fn subject(&self, ours: &Subject, series: &Series) -> Subject {
        match self.backend {
            Backend::Gloo => Subject {
                system: Baseline::Gloo.name(),
                engine: "none".into(),
                transport: "tcp".into(),
                protocol: "gloo",
                algorithm: series
                    .algorithm
                    .and_then(|number| PLACEMENTS.get(number as usize).copied()),
                ..*ours
            },
            Backend::Wiresum => Subject {
                system: Baseline::TorchWiresum.name(),
                replaces: Some(Baseline::Gloo.name()),
                ..ours.clone()
            },
        }
    }
}

/// The end of the ranks' output, which is where a traceback has its cause.
fn last_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(LOG_LINES)..].join("\n")
}
