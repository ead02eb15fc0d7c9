//! Building the component and the test programs, and running them under `mpirun`.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use wiresum_dataplane::RunningSwitch;
use wiresum_testkit::{program, require};

use crate::harness::{STRICT, library, source, succeed, variables};

/// An installation of Open MPI, with the component and the programs that its `mpicc` has built.
pub struct OpenMpi {
    /// Empty for the one on the `PATH`.
    bin: PathBuf,
    pub built: PathBuf,
    pub build_log: String,
    stock_components: String,
}

impl OpenMpi {
    pub fn system() -> Option<&'static OpenMpi> {
        static BUILT: OnceLock<OpenMpi> = OnceLock::new();
        (program("mpicc") && program("mpirun"))
            .then(|| BUILT.get_or_init(|| OpenMpi::build(PathBuf::new(), "openmpi")))
    }

    /// The one from `scripts/setup-openmpi5`.
    pub fn five() -> Option<&'static OpenMpi> {
        static BUILT: OnceLock<OpenMpi> = OnceLock::new();
        let home = || Path::new(&std::env::var_os("HOME").unwrap_or_default()).join(".cache");
        let cache = std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
        let bin = cache.join("wiresum/openmpi5/bin");
        require(
            bin.join("mpicc").is_file(),
            "Open MPI 5 (scripts/setup-openmpi5)",
        )
        .then(|| BUILT.get_or_init(|| OpenMpi::build(bin, "openmpi5")))
    }

    fn build(bin: PathBuf, name: &str) -> OpenMpi {
        let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::create_dir_all(&built).unwrap();
        let mut build = Command::new(source("openmpi/build"));
        build.arg(&built).arg(library("libwiresum.a"));
        let (_, build_log) = succeed(build.env("MPICC", bin.join("mpicc")));
        for name in ["hangs", "datatypes", "scenarios"] {
            let mut mpicc = Command::new(bin.join("mpicc"));
            mpicc.arg(source(&format!("openmpi/tests/{name}.c")));
            mpicc.env("OMPI_CC", "cc").args(STRICT).args(["-lm", "-o"]);
            succeed(mpicc.arg(built.join(name)));
        }
        let mut info = Command::new(bin.join("ompi_info"));
        let (path, _) = succeed(info.args(["--parsable", "--path", "pkglibdir"]));
        let stock_components = path.trim().trim_start_matches("path:pkglibdir:").to_owned();
        OpenMpi {
            bin,
            built,
            build_log,
            stock_components,
        }
    }

    /// A run of `program`, with a rank for each letter of `hosts`. If the letters differ they
    /// become host names, which takes root.
    pub fn job(&self, hosts: &str, program: &str) -> Mpirun {
        let (name, arguments) = program.split_once(' ').unwrap_or((program, ""));
        let folder = tempfile::tempdir().unwrap();
        let mut mpirun = Command::new("timeout");
        mpirun
            .args(["--kill-after=5", "120"])
            .arg(self.bin.join("mpirun"));
        mpirun.args([
            "--allow-run-as-root",
            "--oversubscribe",
            "--bind-to",
            "none",
        ]);
        mpirun.args(["-n", &hosts.len().to_string()]);
        let mut rank = format!("\"$0\" {arguments}");
        if hosts.chars().any(|host| !hosts.starts_with(host)) {
            let name = format!("$(echo {hosts} | cut -c $((OMPI_COMM_WORLD_RANK + 1)))");
            rank = format!("unshare --uts sh -c 'hostname {name} && exec \"$@\"' - {rank}");
        }
        mpirun.args([
            "sh",
            "-c",
            &format!("eval \"$BEFORE\"; {rank} || eval \"$AFTER\""),
        ]);
        mpirun.arg(self.built.join(name)).stdin(Stdio::null());
        mpirun.env("AFTER", "exit 1").env("TMPDIR", folder.path());
        mpirun.env_remove("WIRESUM_SWITCH");
        let job = Mpirun {
            mpirun,
            stock_components: self.stock_components.clone(),
            _folder: folder,
        };
        // The vector code saturates short integers, where the standard has them wrap.
        job.set("pml", "ob1")
            .set("btl", "^openib,ofi,uct,tcp")
            .set("op", "^avx")
            .set("mpi_yield_when_idle", "1")
            // Otherwise mpirun takes two seconds to end a failed job.
            .set("odls_base_sigkill_timeout", "0")
    }

    /// The same with the component loaded, which prints its counts and offloads on one host too.
    pub fn offloaded(&self, hosts: &str, program: &str) -> Mpirun {
        self.job(hosts, program).with_component(&self.built)
    }
}

pub struct Mpirun {
    mpirun: Command,
    stock_components: String,
    _folder: TempDir,
}

impl Mpirun {
    pub fn with_component(self, folder: &Path) -> Mpirun {
        let path = format!("{}:{}", self.stock_components, folder.display());
        self.set("mca_base_component_path", &path)
            .set("coll_wiresum_verbose", "1")
            .set("coll_wiresum_single_host", "1")
    }

    pub fn set(self, parameter: &str, value: &str) -> Mpirun {
        self.env(&format!("OMPI_MCA_{parameter}"), value)
    }

    pub fn env(mut self, name: &str, value: &str) -> Mpirun {
        self.mpirun.env(name, value);
        self
    }

    pub fn on(mut self, switch: &RunningSwitch) -> Mpirun {
        self.mpirun.envs(variables(switch));
        self
    }

    pub fn over_tcp(self) -> Mpirun {
        self.set("btl", "tcp,self").set("btl_tcp_if_include", "lo")
    }

    /// Gives each of two ranks what Open MPI 4.1 itself takes for a host, which takes root.
    pub fn on_two_hosts(self) -> Mpirun {
        let shell = source("openmpi/tests/remote-shell");
        self.set("orte_default_dash_host", "127.0.0.2,127.0.0.3")
            .set("plm_rsh_agent", &shell.display().to_string())
            .set("oob_tcp_if_include", "lo")
            .over_tcp()
            .set("coll_wiresum_single_host", "0")
    }

    /// Runs a shell command before that rank starts.
    pub fn on_rank(self, rank: usize, command: &str) -> Mpirun {
        let before = format!("if [ $OMPI_COMM_WORLD_RANK = {rank} ]; then {command}; fi");
        self.env("BEFORE", &before)
    }

    pub fn run(mut self) -> Outcome {
        let (printed, log) = succeed(&mut self.mpirun);
        Outcome { printed, log }
    }

    /// The standard error of a job that must fail by itself, before its time is up.
    pub fn fail(mut self) -> String {
        let output = self.mpirun.output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        let failed = !matches!(output.status.code(), None | Some(0 | 124 | 137));
        assert!(failed, "{:?}: {}\n{log}", self.mpirun, output.status);
        log
    }

    /// The first `count` lines that the ranks print, sorted. A rank's death is kept from `mpirun`,
    /// which would end the others before they could notice it.
    pub fn first_lines(mut self, count: usize) -> Vec<String> {
        self.mpirun
            .env("AFTER", "exec sleep 60")
            .stderr(Stdio::null());
        let mut mpirun = self.mpirun.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(mpirun.stdout.take().unwrap()).lines();
        let mut first: Vec<_> = lines.by_ref().take(count).map(Result::unwrap).collect();
        let _ = kill_process(Pid::from_child(&mpirun), Signal::TERM);
        lines.for_each(drop);
        mpirun.wait().unwrap();
        first.sort();
        first
    }
}

pub struct Outcome {
    pub printed: String,
    pub log: String,
}

impl Outcome {
    /// The calls that were offloaded and those that were not, which must be the same on all ranks.
    pub fn counts(&self) -> (u64, u64) {
        let lines = self
            .log
            .lines()
            .filter(|line| line.contains(" offloaded, "));
        let counts: Vec<&str> = lines.filter_map(|line| line.rsplit(": ").next()).collect();
        assert!(
            counts.len() > 1 && counts.iter().all(|own| *own == counts[0]),
            "{}",
            self.log
        );
        let numbers = || {
            counts[0]
                .split(' ')
                .filter_map(|word| word.parse::<u64>().ok())
        };
        (
            numbers().step_by(2).sum(),
            numbers().skip(1).step_by(2).sum(),
        )
    }

    pub fn warnings(&self) -> Vec<&str> {
        let is_warning =
            |line: &&str| line.starts_with("wiresum:") && !line.contains(" offloaded, ");
        self.log.lines().filter(is_warning).collect()
    }
}
