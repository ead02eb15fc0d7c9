//! The `dpdk` engine and `dpdk-testpmd` on a memif link. Each is a process of its own, with the
//! same EAL arguments, and the generator in this process holds the link's other end.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use rustix::process::{Signal, set_parent_process_death_signal};
use wiresum_dataplane::pin_to_cpu;
use wiresum_lab::Scratch;
use wiresum_netio::dpdk::{Ports, Queues};

use super::feed::{self, SWITCH};
use super::generator::{self, Load, Tally, Target};
use super::rig::{Cpus, Rig};
use super::{Error, members};

const TESTPMD: &str = "dpdk-testpmd";
/// Its cheapest mode: it sends each buffer back without reading it.
const FORWARDING: &str =
    "--forward-mode=io --total-num-mbufs=8192 --disable-link-check --no-mlockall";
const LINK_LIMIT: Duration = Duration::from_secs(30);
const SETTLE: Duration = Duration::from_millis(200);

pub(super) struct Memif {
    cpus: Cpus,
    socket: String,
    queues: Queues,
    /// For the folder that each EAL makes.
    scratch: Scratch,
}

impl Memif {
    pub(super) fn new(cpus: Cpus) -> Result<Memif, Error> {
        let socket = format!("wiresum-{:016x}", members::random()?);
        let arguments = eal_arguments(&format!("0@{}", cpus.generator), "server", &socket);
        let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
        let ports = Ports::open(&arguments, &[], 1).map_err(Error::setup)?;
        Ok(Memif {
            cpus,
            socket,
            queues: ports.split().remove(0).0,
            scratch: Scratch::new()?,
        })
    }

    fn command(&self, target: Target) -> Result<Command, Error> {
        let cpu = self.cpus.engine;
        let arguments = |cores: String| eal_arguments(&cores, "client", &self.socket);
        if target == Target::Engine {
            let program = env::current_exe().map_err(Error::io("find this program"))?;
            let mut command = Command::new(program);
            command
                .args(["switch", "--engine=dpdk"])
                .arg(format!("--listen={}", SWITCH.address))
                .arg(format!("--eal-args={}", arguments(format!("0@{cpu}"))))
                .env_remove("WIRESUM_KEY_FILE");
            return Ok(command);
        }
        // Its main core only waits for standard input.
        let mut command = Command::new(TESTPMD);
        command.args(arguments(format!("0@{cpu},1@{cpu}")).split(' '));
        command.arg("--").args(FORWARDING.split(' '));
        Ok(command)
    }

    /// Runs `work` while `target` is at the other end of the link.
    fn against<T>(
        &mut self,
        target: Target,
        work: impl FnOnce(&mut Queues, &Child) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut command = self.command(target)?;
        let mut peer = Peer::start(command.env("RUNTIME_DIRECTORY", self.scratch.path()))?;
        self.await_link(true, || peer.check())?;
        let outcome = work(&mut self.queues, &peer.0);
        drop(peer);
        // DPDK unmaps the peer's rings on a thread of its own, and nothing may poll until it has.
        self.await_link(false, || Ok(()))?;
        outcome
    }

    fn await_link(
        &self,
        up: bool,
        mut check: impl FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        while self.queues.links_are_up() != up {
            check()?;
            if start.elapsed() > LINK_LIMIT {
                let state = if up { "up" } else { "down" };
                return Err(Error::Setup(format!(
                    "the memif link is not {state} after {LINK_LIMIT:?}"
                )));
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }
}

impl Rig for Memif {
    fn ports(&self) -> &'static str {
        "memif"
    }

    fn round(&mut self, load: Load) -> Result<Tally, Error> {
        let cpu = self.cpus.generator;
        self.against(load.target, |queues, _| {
            let generate = || {
                pin_to_cpu(cpu).map_err(Error::io("pin a thread"))?;
                generator::run(queues, &feed::flows(), load)
            };
            thread::scope(|scope| scope.spawn(generate).join())
                .unwrap_or_else(|it| panic::resume_unwind(it))
        })
    }

    fn idle_share(&mut self, span: Duration) -> Result<f64, Error> {
        self.against(Target::Engine, |_, switch| {
            let used = || time_used(switch).map_err(Error::io("read the switch's CPU time"));
            thread::sleep(SETTLE);
            let before = used()?;
            thread::sleep(span);
            Ok(used()?.saturating_sub(before).div_duration_f64(span))
        })
    }
}

/// No huge pages, files or privileges. The socket is abstract, so it has no file either.
fn eal_arguments(cores: &str, role: &str, socket: &str) -> String {
    format!(
        "--no-huge -m 256 --no-pci --no-shconf --no-telemetry --log-level=warning --lcores={cores} \
         --vdev=net_memif0,role={role},socket={socket}"
    )
}

/// By all of a process's threads.
fn time_used(process: &Child) -> io::Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{}/task", process.id()))? {
        let line = fs::read_to_string(thread?.path().join("schedstat"))?;
        let first = line.split(' ').next().unwrap_or_default();
        nanoseconds += first.parse::<u64>().map_err(io::Error::other)?;
    }
    Ok(Duration::from_nanos(nanoseconds))
}

/// A process that ends when this is dropped, or when we are killed.
struct Peer(Child);

impl Peer {
    fn start(command: &mut Command) -> Result<Peer, Error> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        // SAFETY: the closure makes one system call, which may follow a fork.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        command.spawn().map(Peer).map_err(|error| {
            let program = command.get_program().display();
            Error::Setup(match command.get_program() == TESTPMD {
                true => format!("cannot run {program}: {error}; `apt install dpdk-dev` has it"),
                false => format!("cannot run {program}: {error}"),
            })
        })
    }

    fn check(&mut self) -> Result<(), Error> {
        let Some(status) = self.0.try_wait().map_err(Error::io("wait for a process"))? else {
            return Ok(());
        };
        let mut said = String::new();
        if let Some(stderr) = &mut self.0.stderr {
            let _ = stderr.read_to_string(&mut said);
        }
        Err(Error::Setup(format!(
            "the other end of the memif link ended ({status}): {}",
            said.trim_end()
        )))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
