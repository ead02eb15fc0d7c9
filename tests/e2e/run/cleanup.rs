//! A lab leaves nothing behind, however it ends, and does not disturb another.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;
use wiresum_lab::{Layout, Network};
use wiresum_testkit::privileged;

use crate::common::{Running, background, eventually};

/// Each rank starts a child that ignores signals, notes both process IDs, and waits to be told
/// how to exit.
const RANK: &str = r#"
trap 'touch signalled$WIRESUM_RANK; exit 1' INT TERM
(trap '' INT TERM; exec sleep 600) &
echo $$ $! > new$WIRESUM_RANK && mv new$WIRESUM_RANK pids$WIRESUM_RANK
until [ -s status$WIRESUM_RANK ]; do sleep 0.05; done
exit $(cat status$WIRESUM_RANK)
"#;

struct RunningLab {
    launcher: Running,
    folder: TempDir,
    pids: Vec<String>,
}

impl RunningLab {
    fn start(options: &str) -> RunningLab {
        let folder = tempfile::tempdir().unwrap();
        let mut command = background(&format!("run -n 2 {options} -- sh -c"));
        command.arg(RANK).current_dir(&folder).stderr(Stdio::null());
        let launcher = Running(command.spawn().unwrap());
        let files = ["pids0", "pids1"].map(|name| folder.path().join(name));
        eventually("the ranks start", || files.iter().all(|file| file.exists()));
        let pids = files.map(|file| fs::read_to_string(file).unwrap()).concat();
        let pids: Vec<_> = pids.split_whitespace().map(String::from).collect();
        assert_eq!(pids.iter().filter(|pid| is_alive(pid)).count(), 4);
        RunningLab {
            launcher,
            folder,
            pids,
        }
    }

    fn tell(&self, rank: usize, status: i32) {
        fs::write(
            self.folder.path().join(format!("status{rank}")),
            status.to_string(),
        )
        .unwrap();
    }

    fn succeed(&mut self) {
        (0..2).for_each(|rank| self.tell(rank, 0));
        assert!(self.launcher.wait().success());
    }

    fn fail(&mut self) {
        self.tell(1, 5);
        assert_eq!(self.launcher.wait().code(), Some(1));
    }

    fn end_by(&mut self, signal: Signal) {
        self.launcher.signal(signal);
        assert_eq!(self.launcher.wait().signal(), Some(signal.as_raw()));
        let passed_on = self.folder.path().join("signalled1").exists();
        assert_eq!(passed_on, signal != Signal::KILL);
    }

    fn assert_no_process_is_left(&self) {
        eventually("all processes end", || {
            !self.pids.iter().any(|pid| is_alive(pid))
        });
    }
}

const ENDINGS: [fn(&mut RunningLab); 5] = [
    RunningLab::succeed,
    RunningLab::fail,
    |lab| lab.end_by(Signal::INT),
    |lab| lab.end_by(Signal::TERM),
    |lab| lab.end_by(Signal::KILL),
];

fn is_alive(pid: &str) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("(zombie)"))
}

#[test]
fn no_rank_or_child_of_a_rank_outlives_the_lab() {
    for end in ENDINGS {
        let mut lab = RunningLab::start("");
        end(&mut lab);
        lab.assert_no_process_is_left();
    }
}

/// A namespace without a name can be seen only by its effects. So the test ties each one to a
/// namespace of its own with a veth pair, which the kernel removes when either of the two goes.
#[test]
fn no_namespace_outlives_the_lab() {
    if !privileged() {
        return;
    }
    let observer = Network::build(&Layout::new(1)).unwrap();
    let ip = |arguments: &str| {
        let run = || {
            Command::new("ip")
                .args(arguments.split(' '))
                .output()
                .unwrap()
        };
        String::from_utf8(observer.switch().run(run).unwrap().stdout).unwrap()
    };
    let ties = || ip("-brief link").matches("tie").count();
    for end in ENDINGS {
        let mut lab = RunningLab::start("--engine xdp --loss 0.01 --switch-rate 1gbit");
        let descriptors = fs::read_dir(format!("/proc/{}/fd", lab.launcher.0.id())).unwrap();
        for entry in descriptors.flatten() {
            let (number, path) = (entry.file_name(), entry.path());
            if fs::read_link(&path).is_ok_and(|link| link.to_string_lossy().starts_with("net:")) {
                let (number, path) = (number.display(), path.display());
                ip(&format!(
                    "link add tie{number} type veth peer name tie netns {path}"
                ));
            }
        }
        assert_eq!(
            ties(),
            5,
            "two workers, the link emulator, the bridge and the switch"
        );
        end(&mut lab);
        lab.assert_no_process_is_left();
        eventually("all namespaces go", || ties() == 0);
    }
}

/// The second lab runs a whole job while the first holds its addresses and ports.
fn assert_two_labs_coexist(options: &str) {
    let mut first = RunningLab::start(options);
    let second = format!("bench allreduce -n 2 {options} --sizes 32 --iterations 10");
    crate::common::wiresum(&second).assert().success();
    assert!(first.pids.iter().all(|pid| is_alive(pid)));
    first.succeed();
}

#[test]
fn two_labs_run_at_once_on_loopback() {
    assert_two_labs_coexist("");
}

#[test]
fn two_labs_run_at_once_in_namespaces() {
    if privileged() {
        assert_two_labs_coexist("--engine xdp");
    }
}
