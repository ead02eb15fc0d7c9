//! `wiresum switch`, with ranks that are processes of their own and can be killed.

mod common;

use std::io::{BufRead, BufReader, Lines, Read};
use std::process::{ChildStderr, Stdio};

use common::{Running, Unprivileged, assert_fails, background, json, wiresum};
use rustix::process::Signal;
use wiresum_lab::{Layout, Network};

struct Switch {
    process: Running,
    log: Lines<BufReader<ChildStderr>>,
    address: String,
}

impl Switch {
    fn start(arguments: &str) -> Switch {
        let mut child = background(&format!("switch {arguments}"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let log = BufReader::new(child.stderr.take().unwrap()).lines();
        let mut switch = Switch {
            process: Running(child),
            log,
            address: String::new(),
        };
        switch.address = switch
            .logged("listening on ")
            .split(' ')
            .next()
            .unwrap()
            .to_owned();
        switch
    }

    /// Reads the log up to `words`, and returns the rest of that line.
    fn logged(&mut self, words: &str) -> String {
        let found = self
            .log
            .find_map(|line| Some(line.unwrap().split_once(words)?.1.to_owned()));
        found.unwrap_or_else(|| panic!("the switch never logged {words:?}"))
    }

    fn rank(&self, rank: usize, size: usize, extra: &str) -> String {
        format!(
            "bench allreduce --sizes 32 --switch {} --job j --rank {rank} --world-size {size} {extra}",
            self.address
        )
    }

    /// Starts three ranks that would go on for a long time.
    fn long_job(&mut self, timeout: u32) -> [Running; 3] {
        let extra = format!("--iterations 5000000 --timeout {timeout}");
        let spawn = |rank| {
            background(&self.rank(rank, 3, &extra))
                .stderr(Stdio::piped())
                .spawn()
        };
        let ranks = [0, 1, 2].map(|rank| Running(spawn(rank).unwrap()));
        self.logged("job \"j\" started");
        ranks
    }
}

fn assert_failed_with(mut rank: Running, message: &str) {
    assert_eq!(rank.wait().code(), Some(1));
    let mut said = String::new();
    rank.0
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut said)
        .unwrap();
    assert!(said.contains(message), "{message:?} is not in: {said}");
}

#[test]
fn it_serves_until_a_signal_and_then_reports_its_sums() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut switch = Switch::start("--listen 127.0.0.1:0");
        let report = json(&mut wiresum(&switch.rank(0, 1, "--iterations 100 --json")));
        assert_eq!(report["results"][0]["engine"], "udp");
        switch.process.signal(signal);
        let completed: u64 = switch
            .logged("completed ")
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap();
        assert!(completed >= 100);
        assert!(switch.process.wait().success());
    }
}

#[test]
fn a_killed_rank_is_named_by_all_the_others_and_the_job_is_freed() {
    let mut switch = Switch::start("--listen 127.0.0.1:0");
    let [first, victim, last] = switch.long_job(2);
    victim.signal(Signal::KILL);
    for survivor in [first, last] {
        assert_failed_with(survivor, "rank 1 of 3 sent nothing for 2");
    }
    assert_eq!(switch.logged("job \"j\" ended: "), "rank 1 fell silent");
}

#[test]
fn a_crashed_job_starts_again_under_its_name_long_before_its_lease_ends() {
    let mut switch = Switch::start("--listen 127.0.0.1:0");
    drop(switch.long_job(3600));
    let extra = "--iterations 100 --timeout 20";
    let mut other = Running(background(&switch.rank(1, 2, extra)).spawn().unwrap());
    wiresum(&switch.rank(0, 2, extra)).assert().success();
    assert!(other.wait().success());
}

#[test]
fn a_killed_switch_is_named_by_every_rank() {
    let mut switch = Switch::start("--listen 127.0.0.1:0");
    let ranks = switch.long_job(2);
    switch.process.signal(Signal::KILL);
    for rank in ranks {
        assert_failed_with(rank, &switch.address);
    }
}

#[test]
fn after_sigkill_no_xdp_program_stays_and_the_switch_starts_again() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut layout = Layout::new(1);
    layout.single_nic = true;
    let network = Network::build(&layout).unwrap();
    let arguments = format!("--engine xdp --listen {}:9471", network.switch().address());
    for _ in 0..2 {
        let mut switch = network.switch().run(|| Switch::start(&arguments)).unwrap();
        let rank = switch.rank(0, 1, "--iterations 100 --json");
        let report = network.worker(0).run(|| json(&mut wiresum(&rank))).unwrap();
        assert_eq!(report["results"][0]["engine"], "xdp");
        switch.process.signal(Signal::KILL);
        switch.process.wait();
    }
}

#[test]
fn what_cannot_run_is_refused_with_the_cause() {
    let running = Switch::start("--listen 127.0.0.1:0");
    let cases = [
        ("--listen localhost".to_owned(), 2, "ADDR:PORT"),
        (
            "--listen 127.0.0.1:0 --engine dpdk".to_owned(),
            2,
            "no engine \"dpdk\"",
        ),
        (
            "--listen 127.0.0.1:0 --engine xdp".to_owned(),
            2,
            "needs --iface",
        ),
        (
            "--listen 127.0.0.1:0 --iface lo".to_owned(),
            2,
            "takes no --iface",
        ),
        (
            format!("--listen {}", running.address),
            1,
            "cannot listen on",
        ),
    ];
    for (arguments, status, message) in cases {
        assert_fails(
            &mut wiresum(&format!("switch {arguments}")),
            status,
            message,
        );
    }
    let user = Unprivileged::new();
    assert_fails(
        &mut user.wiresum("switch --listen 127.0.0.1:0 --engine xdp --iface lo"),
        1,
        "CAP_BPF",
    );
}
