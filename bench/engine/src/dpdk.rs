//! The `dpdk` engine and `dpdk-testpmd` on a memif link. In each round one of them serves the link,
//! with the same EAL arguments, and the generator connects to it. Each is a process of its own.
//!
//! The generator's end copies nothing, to leave it time for checking. DPDK allows that only to a
//! client, and only for one connection in a process's life.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde::{Deserialize, Serialize};
use wiresum_bench_common::json_lines;
use wiresum_dataplane::pin_to_cpu;
use wiresum_lab::{Binding, Pipes, Scratch, Supervisor};
use wiresum_netio::dpdk::{self, Ports};

use crate::feed::{self, SWITCH};
use crate::frames::SharedPort;
use crate::generator::{self, Load, RoundStats, Target};
use crate::harness::{Cpus, Harness};
use crate::{Error, members};

/// No huge pages, files or privileges. The memif socket is abstract, so it has no file either.
const EAL: &str = "--no-huge -m 256 --single-file-segments --no-pci --no-shconf --no-telemetry \
                   --log-level=warning";
const TESTPMD: &str = "dpdk-testpmd";
/// Its cheapest mode: it sends each buffer back without reading it.
const FORWARDING: &str =
    "--forward-mode=io --total-num-mbufs=8192 --disable-link-check --no-mlockall";
const START_LIMIT: Duration = Duration::from_secs(30);
/// Longer than the generator's own limits on joining and on its first result together.
const ROUND_LIMIT: Duration = Duration::from_secs(120);
const LINK_LIMIT: Duration = Duration::from_secs(1);
const SETTLE: Duration = Duration::from_millis(200);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// What the generator's process is told.
#[derive(Serialize, Deserialize)]
struct GeneratorConfig {
    socket: String,
    cpu: usize,
    load: Load,
}

/// The generator's process for a round of the `dpdk` engine, which [`measure`](crate::measure)
/// starts as `bench engine --generate CONFIG`.
///
/// It prints its statistics, or `null` if the other end is not ready. Then it waits to be killed, because
/// DPDK unmaps a departed client's memory under `dpdk-testpmd`'s feet.
pub fn generate(config: &str) -> Result<(), Error> {
    let GeneratorConfig { socket, cpu, load } =
        serde_json::from_str(config).map_err(Error::setup)?;
    let arguments = eal_arguments(&format!("0@{cpu}"), "client,zero-copy=yes", &socket);
    let arguments: Vec<_> = arguments.split(' ').map(str::to_owned).collect();
    let ports = Ports::open(&arguments, &[], 1, None).map_err(Error::setup)?;
    let (mut queues, _) = ports.split().remove(0);
    pin_to_cpu(cpu).map_err(Error::io("pin a thread"))?;
    let start = Instant::now();
    while !queues.links_are_up() && start.elapsed() < LINK_LIMIT {
        thread::sleep(POLL_INTERVAL);
    }
    let ready = queues.links_are_up();
    let stats = ready.then(|| generator::run(&mut SharedPort(&mut queues, feed::flows()), load));
    json_lines::send(&stats.transpose()?).map_err(Error::io("print the statistics"))?;
    let _ = io::stdin().read(&mut [0]);
    Ok(())
}

pub(crate) struct Memif {
    cpus: Cpus,
    socket: String,
    /// For the folder that each EAL makes.
    scratch: Scratch,
}

impl Memif {
    pub(crate) fn new(cpus: Cpus) -> Result<Memif, Error> {
        dpdk::version().map_err(Error::setup)?;
        Ok(Memif {
            cpus,
            socket: format!("wiresum-{:016x}", members::random()?),
            scratch: Scratch::new()?,
        })
    }

    fn command(&self, target: Target) -> Result<Command, Error> {
        let cpu = self.cpus.engine;
        let arguments = |cores: String| eal_arguments(&cores, "server", &self.socket);
        if target == Target::Engine {
            // Its address exists only on the memif link.
            let mut command = ourselves("switch --engine=dpdk --open")?;
            command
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

    /// Starts `target`, and returns once it has the link's socket.
    fn serve(&self, target: Target) -> Result<Process, Error> {
        let mut server = Process::start(self.command(target)?, &self.scratch)?;
        let start = Instant::now();
        while start.elapsed() < START_LIMIT {
            let sockets = fs::read("/proc/net/unix").map_err(Error::io("read /proc/net/unix"))?;
            if String::from_utf8_lossy(&sockets).contains(&self.socket) {
                return Ok(server);
            }
            server.check()?;
            thread::sleep(POLL_INTERVAL);
        }
        Err(no_link())
    }
}

impl Harness for Memif {
    fn ports(&self) -> &'static str {
        "memif"
    }

    fn round(&mut self, load: Load) -> Result<RoundStats, Error> {
        let (socket, cpu) = (self.socket.clone(), self.cpus.generator);
        let config =
            serde_json::to_string(&GeneratorConfig { socket, cpu, load }).map_err(Error::setup)?;
        let mut server = self.serve(load.target)?;
        let start = Instant::now();
        while start.elapsed() < START_LIMIT {
            let mut command = ourselves("bench engine --generate")?;
            command.arg(&config);
            let mut generator = Process::start(command, &self.scratch)?;
            let stats = generator.stats();
            if let Ok(Some(stats)) = stats {
                drop(server);
                return Ok(stats);
            }
            stats.and_then(|_| server.check())?;
        }
        Err(no_link())
    }

    fn idle_share(&mut self, span: Duration) -> Result<f64, Error> {
        let mut switch = self.serve(Target::Engine)?;
        let used =
            || time_used(switch.supervisor.id()).map_err(Error::io("read the switch's CPU time"));
        thread::sleep(SETTLE);
        let before = used()?;
        thread::sleep(span);
        let share = used()?.saturating_sub(before).div_duration_f64(span);
        switch.check().map(|()| share)
    }
}

fn eal_arguments(cores: &str, role: &str, socket: &str) -> String {
    format!("{EAL} --lcores={cores} --vdev=net_memif0,role={role},socket={socket}")
}

fn ourselves(arguments: &str) -> Result<Command, Error> {
    let mut command = Command::new(env::current_exe().map_err(Error::io("find this program"))?);
    command.args(arguments.split(' '));
    Ok(command)
}

fn no_link() -> Error {
    Error::Setup(format!("the memif link is not up after {START_LIMIT:?}"))
}

/// By all of a process's threads.
fn time_used(pid: u32) -> io::Result<Duration> {
    let mut nanoseconds = 0;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let line = fs::read_to_string(thread?.path().join("schedstat"))?;
        let first = line.split(' ').next().unwrap_or_default();
        nanoseconds += first.parse::<u64>().map_err(io::Error::other)?;
    }
    Ok(Duration::from_nanos(nanoseconds))
}

struct Process {
    supervisor: Supervisor,
    /// It runs for as long as its input is open.
    pipes: Pipes,
}

impl Process {
    fn start(mut command: Command, scratch: &Scratch) -> Result<Process, Error> {
        command
            .env("RUNTIME_DIRECTORY", scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let is_testpmd = command.get_program() == TESTPMD;
        match Supervisor::spawn(command, Binding::default()) {
            Ok((supervisor, pipes)) => Ok(Process { supervisor, pipes }),
            Err(error) if is_testpmd => Err(Error::Setup(format!(
                "{error}; `apt install dpdk-dev` has it"
            ))),
            Err(error) => Err(error.into()),
        }
    }

    fn stats(&mut self) -> Result<Option<RoundStats>, Error> {
        let (sender, messages) = mpsc::channel();
        json_lines::receive(self.pipes.stdout.take(), move |it| _ = sender.send(it))
            .map_err(Error::io("start a thread"))?;
        let message = messages.recv_timeout(ROUND_LIMIT).ok().flatten();
        message.ok_or_else(|| self.failure("the load generator"))
    }

    fn check(&mut self) -> Result<(), Error> {
        match self.supervisor.wait_for(Duration::ZERO) {
            None => Ok(()),
            Some(_) => Err(self.failure("the memif link's server")),
        }
    }

    fn failure(&mut self, who: &str) -> Error {
        self.supervisor.kill();
        let log = self.pipes.stderr.take().map(io::read_to_string);
        let log = log.and_then(Result::ok).unwrap_or_default();
        Error::Setup(format!("{who} failed, saying:\n{}", log.trim_end()))
    }
}
