//! The PyTorch baselines: runs `torch_rank.py` in a lab, or beside each rank of a job.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use wiresum_lab::{Lab, Scratch};

use crate::baseline::{CoprocessRunner, Runner};
use crate::locality::Locality;
use crate::machine::Machine;
use crate::report::SystemUnderTest;
use crate::series::{self, Series};
use crate::workload::Workload;
use crate::{Baseline, Error, Settings, TIMES, last_lines};

const SCRIPT: &str = "torch_rank.py";
const PRECISION: &str = "WIRESUM_TORCH_PRECISION";
const VERSION: &str = "import importlib.metadata as m; print(m.version('torch'))";
/// How Gloo's threads are scheduled, by the numbers in the script.
const PLACEMENTS: [&str; 4] = ["pinned", "pinned_batch", "free", "free_batch"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Gloo,
    Wiresum,
}

impl Backend {
    fn name(self) -> &'static str {
        match self {
            Backend::Gloo => "gloo",
            Backend::Wiresum => "wiresum",
        }
    }
}

pub(crate) struct Torch {
    backend: Backend,
    python: PathBuf,
    /// Of our backend's sums. It follows `--precision`, whatever the caller's environment says.
    precision: &'static str,
}

impl Torch {
    pub(crate) fn find(backend: Backend, settings: &Settings) -> Result<Torch, Error> {
        let (modules, remedy): (&[&str], _) = match backend {
            Backend::Gloo => (&["torch", "numpy"], "PyTorch (scripts/setup-python torch)"),
            Backend::Wiresum => (
                &["torch", "wiresum"],
                "PyTorch and our package (pip install torch integrations/python)",
            ),
        };
        let python = wiresum_bench_common::python::with(modules);
        let python = python.map_err(|cause| Error::NoTorch { remedy, cause })?;
        Ok(Torch {
            backend,
            python,
            precision: if settings.block { "block" } else { "exact" },
        })
    }

    fn rank(
        &self,
        lab: &Lab,
        workload: &Workload,
        all: &[Series],
        folder: &Scratch,
    ) -> impl Fn() -> Command + use<> {
        let (backend, precision) = (self.backend.name(), self.precision);
        let cpus = Vec::from_iter((0..lab.spec().workers).map(|rank| lab.cpu(rank)));
        let work = work(&cpus, workload, all);
        let interface = lab.network().map_or("lo".into(), |network| {
            network.worker(0).interfaces()[0].clone()
        });
        let (python, script) = (self.python.clone(), folder.path().join(SCRIPT));
        move || {
            let mut command = Command::new(&python);
            command.arg(&script).args([backend, &work]);
            command.env("GLOO_SOCKET_IFNAME", &interface);
            command.env(PRECISION, precision);
            command
        }
    }
}

impl Runner for Torch {
    fn round(&self, lab: &mut Lab, workload: &Workload, all: &mut [Series]) -> Result<(), Error> {
        // A folder for each round, since the ranks meet through a file in it.
        let folder = Scratch::new()?;
        let [log, times] = ["log", TIMES].map(|name| folder.path().join(name));
        write_script(folder.path())?;
        let output = File::create(&log).map_err(Error::file(&log))?;
        let rank = self.rank(lab, workload, all, &folder);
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
        series::read_round(&times, all)
    }

    fn describe(&self, machine: &mut Machine) {
        let mut python = Command::new(&self.python);
        python.env("PYTHONSAFEPATH", "1").args(["-c", VERSION]);
        if let Some(answer) = python.output().ok().filter(|it| it.status.success()) {
            let version = String::from_utf8_lossy(&answer.stdout);
            machine.set("torch_version", version.trim());
        }
    }

    fn system_under_test(&self, ours: &SystemUnderTest, series: &Series) -> SystemUnderTest {
        match self.backend {
            Backend::Gloo => SystemUnderTest {
                system: Baseline::Gloo.name(),
                engine: "none".into(),
                transport: "tcp".into(),
                protocol: "gloo",
                algorithm: series
                    .algorithm
                    .and_then(|number| PLACEMENTS.get(number as usize).copied()),
                ..*ours
            },
            Backend::Wiresum => SystemUnderTest {
                system: Baseline::TorchWiresum.name(),
                replaces: Some(Baseline::Gloo.name()),
                ..ours.clone()
            },
        }
    }
}

impl CoprocessRunner for Torch {
    fn coprocess_command(
        &self,
        locality: &Locality,
        store: &str,
        folder: &Path,
    ) -> Result<Command, Error> {
        write_script(folder)?;
        let (config, mut command) = (&locality.config, Command::new(&self.python));
        command
            .arg(folder.join(SCRIPT))
            .args([self.backend.name(), &format!("tcp://{store}")])
            .env(PRECISION, self.precision)
            .env("WIRESUM_RANK", config.rank.to_string())
            .env("WIRESUM_WORLD_SIZE", config.world_size.to_string())
            .env("WIRESUM_SWITCH", &config.switch)
            .env("WIRESUM_PROTOCOL", config.protocol.name())
            .env("WIRESUM_TRANSPORT", config.transport.to_string())
            .envs(config.interface.iter().map(|name| ("WIRESUM_IFACE", name)))
            .envs(config.key_file.iter().map(|it| ("WIRESUM_KEY_FILE", it)))
            // Under torchrun, rank 0 would expect the launcher to listen at `store`.
            .env_remove("TORCHELASTIC_USE_AGENT_STORE");
        if env::var_os("GLOO_SOCKET_IFNAME").is_none() {
            command.env("GLOO_SOCKET_IFNAME", &locality.interface.name);
        }
        Ok(command)
    }

    fn request(&self, _: usize, workload: &Workload, all: &[Series]) -> String {
        work(&[], workload, all)
    }
}

fn write_script(folder: &Path) -> Result<(), Error> {
    let script = folder.join(SCRIPT);
    fs::write(
        &script,
        include_str!("../../../baselines/allreduce/torch_rank.py"),
    )
    .map_err(Error::file(&script))
}

/// One round, as the script reads it. `cpus` has each rank's, or is empty if a launcher binds them.
fn work(cpus: &[usize], workload: &Workload, all: &[Series]) -> String {
    let placements = Vec::from_iter(all.iter().map(|series| series.algorithm));
    serde_json::json!({ "workload": workload, "cpus": cpus, "placements": placements }).to_string()
}
