//! The unit under a real systemd, which is process 1 of a container with no network of Docker's.
//!
//! The container borrows this machine's `/usr` for systemd and DPDK, and loads none of its units.
//! Docker 20.10 cannot grant `CAP_BPF` or `CAP_PERFMON`, so `CAP_SYS_ADMIN` stands in for them here.
//! The exact capabilities are the matter of `service.rs`.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use tempfile::TempDir;
use wiresum_testkit::program;

use super::service::ENGINES;
use super::tools::{Image, install, open_folder, printed, tool};
use crate::common::{eventually, stderr};

const INIT: &str = r#"
set -e
mount -t cgroup2 none /sys/fs/cgroup
mount --make-rshared /
ip netns add workers
ip link add eth0 type veth peer name eth0 netns workers
ip address add 10.0.0.1/24 dev eth0
ip link set eth0 up
ip -n workers address add 10.0.0.2/24 dev eth0
ip -n workers link set eth0 up
nsenter --net=/run/netns/workers ethtool -K eth0 gro on

mkdir -p /units/wiresum-switch.service.d
cd /units
echo '[Unit]' > sysinit.target
printf '[Service]\nStandardOutput=append:/run/log\n' > wiresum-switch.service.d/log.conf
install -D -m 644 /opt/wiresum/share/wiresum/switch.env /etc/wiresum/switch.env
echo 'LISTEN=10.0.0.1:9471' >> /etc/wiresum/switch.env
echo 'OPTIONS="--metrics 127.0.0.1:9472"' >> /etc/wiresum/switch.env
export container=docker SYSTEMD_UNIT_PATH=/units:/opt/wiresum/lib/systemd/system
exec /usr/lib/systemd/systemd --unit=sysinit.target
"#;

const KEY: &str = "--key-file /etc/wiresum/key";
const SHORT: &str = "--job short --iterations 20 --sizes 32,64KiB";

struct Machine {
    name: String,
    _files: TempDir,
    _base: Image,
}

impl Machine {
    fn boot() -> Option<Machine> {
        let base = program("systemctl").then(Image::base).flatten()?;
        let files = open_folder();
        install(files.path(), Path::new("/opt/wiresum"));
        fs::write(files.path().join("opt/init"), INIT).unwrap();
        let name = base.0.clone();
        let mut run = tool(
            "docker",
            "run --detach --network none --cgroupns private --tmpfs /run --volume /usr:/usr:ro \
             --security-opt apparmor=unconfined --security-opt seccomp=unconfined",
        );
        for capability in ["SYS_ADMIN", "IPC_LOCK", "NET_ADMIN"] {
            run.args(["--cap-add", capability]);
        }
        run.arg(format!("--volume={}/opt:/opt:ro", files.path().display()));
        run.args(["--name", &name, &base.0, "sh", "/opt/init"]);
        let machine = Machine {
            name,
            _files: files,
            _base: base,
        };
        printed(&mut run);
        eventually("systemd boots", || {
            machine
                .shell("systemctl is-active sysinit.target")
                .ok()
                .is_ok()
        });
        Some(machine)
    }

    fn shell(&self, script: &str) -> Command {
        let mut exec = tool("docker", "exec");
        exec.args([&self.name, "sh", "-ec", script]);
        exec
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        printed(&mut self.shell(script))
    }

    fn property(&self, name: &str) -> String {
        self.run(&format!(
            "systemctl show --value --property {name} wiresum-switch"
        ))
    }

    fn await_log(&self, words: &str) {
        eventually(words, || {
            let log = self.run("cat /run/log");
            assert!(!log.contains("error"), "{log}");
            log.contains(words)
        });
    }

    fn configure(&self, script: &str) {
        self.run(&format!(
            "cd /units/wiresum-switch.service.d; {script}; : > /run/log
            systemctl daemon-reload; systemctl reset-failed; systemctl restart wiresum-switch"
        ));
        self.await_log("listening on");
    }

    /// Starts a job that goes on until its ranks are killed.
    fn hold_job(&self) {
        let held = rank(
            0,
            1,
            &format!("{KEY} --job held --timeout 3 --sizes 32 --iterations 10000000"),
        );
        self.run(&format!(
            "nice {held} >/dev/null 2>&1 & echo $! > /run/held"
        ));
        self.await_log("\"held\" started");
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:?}", tool("docker", "logs").arg(&self.name).output());
        }
        let _ = tool("docker", "rm --force").arg(&self.name).output();
    }
}

fn rank(rank: usize, size: usize, options: &str) -> String {
    format!(
        "nsenter --net=/run/netns/workers /opt/wiresum/bin/wiresum bench allreduce \
         --switch 10.0.0.1:9471 --rank {rank} --world-size {size} {options}"
    )
}

/// The commands that give the unit this engine.
fn choose(engine: &str) -> String {
    let link = format!("ln -s /opt/wiresum/share/wiresum/engines/{engine}.conf engine.conf");
    let stand_in =
        "[Service]\nCapabilityBoundingSet=CAP_SYS_ADMIN\nAmbientCapabilities=CAP_SYS_ADMIN";
    match engine {
        "udp" => "rm -f engine*".into(),
        "dpdk" => format!("rm -f engine*; {link}"),
        _ => format!("rm -f engine*; {link}; echo '{stand_in}' > engine_stand_in.conf"),
    }
}

fn assert_refused(machine: &Machine, options: &str, reason: &str) {
    let said = stderr(&machine.shell(&rank(0, 1, options)).assert().code(1));
    assert!(said.contains(reason), "{said}");
}

fn assert_serves_unprivileged(machine: &Machine, engine: &str) {
    let [first, second] = [0, 1].map(|number| rank(number, 2, &format!("{KEY} {SHORT} --json")));
    let results = machine.run(&format!("{second} & {first}; wait $!"));
    assert!(
        results.contains(&format!("\"engine\":\"{engine}\"")),
        "{results}"
    );
    let process = machine.run(&format!("cat /proc/{}/status", machine.property("MainPID")));
    assert!(
        !process.contains("Uid:\t0\t") && process.contains("Seccomp:\t2"),
        "{process}"
    );
    assert_refused(machine, SHORT, "key");
}

fn assert_restart_waits_for_jobs(machine: &Machine) {
    machine.hold_job();
    let old = machine.property("MainPID");
    machine.run("systemctl restart --no-block wiresum-switch");
    machine.await_log("drain");
    assert_refused(machine, &format!("{KEY} {SHORT}"), "drain");
    assert_eq!(machine.property("MainPID"), old);
    machine.run(": > /run/log; kill $(cat /run/held)");
    machine.await_log("listening on");
    assert_ne!(machine.property("MainPID"), old);
}

fn assert_stop_is_bounded(machine: &Machine) {
    machine.configure("printf '[Service]\\nTimeoutStopSec=1\\n' > bound.conf");
    machine.hold_job();
    machine.run("systemctl stop wiresum-switch");
    assert_eq!(machine.property("Result"), "timeout");
    assert_eq!(machine.property("MainPID"), "0");
}

fn assert_makes_its_key_once(machine: &Machine) {
    let key = || machine.run("cat /etc/wiresum/key");
    let first = key();
    assert_eq!(machine.run("stat -c %U:%a /etc/wiresum/key"), "root:600");
    machine.configure("true");
    assert_eq!(key(), first);
    machine.configure("rm /etc/wiresum/key");
    assert_ne!(key(), first);
}

fn assert_needs_its_key_unless_told(machine: &Machine) {
    machine.run(
        "echo WIRESUM_KEY_FILE= >> /etc/wiresum/switch.env; systemctl restart wiresum-switch || true",
    );
    eventually("it fails for want of the key", || {
        machine.property("ExecMainStatus") == "2"
    });
    assert!(
        machine
            .run("cat /run/log")
            .contains("WIRESUM_KEY_FILE is empty")
    );
    machine.configure("sed -i 's/^WIRESUM_KEY_FILE=$/OPTIONS=--open/' /etc/wiresum/switch.env");
    machine.run(&rank(0, 1, SHORT));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn systemd_runs_each_engine_and_drains_before_it_stops() {
    let Some(machine) = Machine::boot() else {
        return;
    };
    for engine in ENGINES {
        machine.configure(&choose(engine));
        assert_serves_unprivileged(&machine, engine);
        machine.run("systemctl stop wiresum-switch");
        assert_eq!(machine.property("Result"), "success");
    }
    machine.configure(&choose("udp"));
    assert_restart_waits_for_jobs(&machine);
    assert_stop_is_bounded(&machine);
    assert_makes_its_key_once(&machine);
    assert_needs_its_key_unless_told(&machine);
}
