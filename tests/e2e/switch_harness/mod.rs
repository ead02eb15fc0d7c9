//! A switch in a process of its own, on loopback or with any engine on a private network.

pub mod raw;

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{ChildStderr, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
pub use wiresum_conformance::shell;
use wiresum_lab::{Host, Layout, Network};

use crate::common::{Running, background, eventually, json, wiresum};

pub const ENGINES: [&str; 4] = ["udp", "xdp", "afxdp", "dpdk"];

const LOG_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Switch {
    pub process: Running,
    pub address: String,
    log: Lines<BufReader<ChildStderr>>,
}

impl Switch {
    /// Returns once it listens.
    pub fn start(arguments: &str) -> Switch {
        Switch::from_command(background(&format!("switch {arguments}")))
    }

    pub fn from_command(command: Command) -> Switch {
        let mut process = spawn_command(command);
        let log = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let mut switch = Switch {
            process,
            address: String::new(),
            log,
        };
        let listening = switch.logged("listening on ");
        switch.address = listening.split(' ').next().unwrap().to_owned();
        switch
    }

    pub fn local(arguments: &str) -> Switch {
        Switch::start(&format!("--listen 127.0.0.1:0 {arguments}"))
    }

    pub fn on(network: &Network, engine: &str) -> Switch {
        println!("engine {engine}");
        inside(network.switch(), || {
            Switch::start(&options(network, engine))
        })
    }

    /// Reads the log up to `words`, and returns the rest of that line.
    pub fn logged(&mut self, words: &str) -> String {
        let mut passed = Vec::new();
        let (done, waiting) = mpsc::channel::<()>();
        let process = &self.process;
        let found = thread::scope(|scope| {
            // Ending the switch ends its log.
            scope.spawn(move || {
                if waiting.recv_timeout(LOG_TIMEOUT) == Err(RecvTimeoutError::Timeout) {
                    process.signal(Signal::KILL);
                }
            });
            let _done = done;
            self.log.by_ref().map(Result::unwrap).find_map(|line| {
                let rest = line.split_once(words).map(|(_, rest)| rest.to_owned());
                passed.push(line);
                rest
            })
        });
        found.unwrap_or_else(|| panic!("the switch never logged {words:?}, but {passed:#?}"))
    }

    /// The arguments of a rank that checks every sum.
    pub fn rank(&self, job: &str, rank: usize, size: usize, extra: &str) -> String {
        format!(
            "bench allreduce --sizes 4KiB --switch {} --job {job} --rank {rank} --world-size {size} {extra}",
            self.address
        )
    }

    /// Starts a rank that would go on for a long time.
    pub fn endless_rank(&self, job: &str, rank: usize, size: usize, timeout: u32) -> Running {
        let extra = format!("--iterations 5000000 --timeout {timeout}");
        spawn(&self.rank(job, rank, size, &extra))
    }

    /// Runs a short job with a rank on each of `hosts`.
    pub fn run_job(&self, hosts: &[Host], extra: &str) {
        let extra = format!("--iterations 20 {extra}");
        let start = |(rank, host)| {
            inside(host, || {
                spawn(&self.rank("short", rank, hosts.len(), &extra))
            })
        };
        for mut rank in Vec::from_iter(hosts.iter().enumerate().map(start)) {
            assert!(rank.wait().success(), "{}", stderr_of(&mut rank));
        }
    }

    pub fn status(&self) -> Value {
        let arguments = format!("status --json --timeout 30 --switch {}", self.address);
        json(&mut wiresum(&arguments))
    }

    /// The first status of which `holds` is true.
    #[track_caller]
    pub fn status_once(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        eventually(what, || {
            status = self.status();
            holds(&status)
        });
        status
    }
}

/// For a switch with no key, which only the network's own hosts can reach.
pub fn options(network: &Network, engine: &str) -> String {
    format!("{} --open", engine_options(network, engine))
}

pub fn engine_options(network: &Network, engine: &str) -> String {
    let address = network.switch().address();
    format!("--engine {engine} --listen {address}:9471")
}

/// Workers behind the switch's one NIC, `eth0`.
pub fn network(workers: usize) -> Network {
    let mut layout = Layout::new(workers);
    layout.single_nic = true;
    Network::build(&layout).unwrap()
}

/// Each of `engines` with a new network, or none without privileges.
pub fn each<'a>(
    engines: &'a [&str],
    workers: usize,
) -> impl Iterator<Item = (&'a str, Network)> + use<'a> {
    let privileged = wiresum_testkit::privileged();
    let engines = engines.iter().filter(move |_| privileged);
    engines.map(move |&engine| (engine, network(workers)))
}

pub fn inside<T: Send>(host: &Host, work: impl FnOnce() -> T + Send) -> T {
    host.run(work).unwrap()
}

/// The id of the XDP program on a host's `eth0`.
pub fn xdp_program(host: &Host) -> Option<u64> {
    let links: Value = serde_json::from_str(&shell(host, "ip -json link show eth0")).unwrap();
    links[0]["xdp"]["prog"]["id"].as_u64()
}

pub fn spawn(arguments: &str) -> Running {
    spawn_command(background(arguments))
}

pub fn spawn_command(mut command: Command) -> Running {
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    Running(child.unwrap())
}

/// What a process that has ended wrote to standard error.
pub fn stderr_of(process: &mut Running) -> String {
    let (mut said, stderr) = (String::new(), process.0.stderr.as_mut().unwrap());
    stderr.read_to_string(&mut said).unwrap();
    said
}

#[track_caller]
pub fn assert_failed_with(mut process: Running, message: &str) {
    assert_eq!(process.wait().code(), Some(1));
    let said = stderr_of(&mut process);
    assert!(said.contains(message), "{message:?} is not in: {said}");
}
