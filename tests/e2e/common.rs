//! Running the `wiresum` binary as a user does.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process;
use std::time::{Duration, Instant};

use assert_cmd::Command;
use assert_cmd::assert::Assert;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_wiresum");
const NOBODY: u32 = 65534;

/// `wiresum` with these arguments, which are split at spaces, and a limit on its time.
pub fn wiresum(arguments: &str) -> Command {
    bounded(background(arguments))
}

/// The same for a test that spawns and ends the process itself. See [`Running`].
pub fn background(arguments: &str) -> process::Command {
    command(Path::new(BINARY), arguments)
}

fn command(binary: &Path, arguments: &str) -> process::Command {
    let mut command = process::Command::new(binary);
    command.args(arguments.split_whitespace());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"WIRESUM_") {
            command.env_remove(name);
        }
    }
    command
}

fn bounded(command: process::Command) -> Command {
    let mut command = Command::from_std(command);
    command.timeout(Duration::from_secs(180));
    command
}

pub fn stdout(run: &Assert) -> String {
    String::from_utf8_lossy(&run.get_output().stdout).into_owned()
}

pub fn stderr(run: &Assert) -> String {
    String::from_utf8_lossy(&run.get_output().stderr).into_owned()
}

/// The one JSON object that a successful run prints.
#[track_caller]
pub fn json(command: &mut Command) -> serde_json::Value {
    serde_json::from_str(&stdout(&command.assert().success())).unwrap()
}

/// Asserts the exit status, that standard error holds `message`, and that no result was printed.
#[track_caller]
pub fn assert_fails(command: &mut Command, status: i32, message: &str) {
    let said = stderr(&command.assert().code(status).stdout(""));
    assert!(said.contains(message), "{message:?} is not in: {said}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "never happened: {what}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A process that is killed when the test ends, however it ends.
pub struct Running(pub process::Child);

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> process::ExitStatus {
        eventually("the process exits", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A user without privileges, with a copy of the binary in a folder that is open to all.
pub struct Unprivileged(TempDir);

impl Unprivileged {
    pub fn new() -> Unprivileged {
        let home = tempfile::tempdir().unwrap();
        fs::set_permissions(home.path(), Permissions::from_mode(0o777)).unwrap();
        // A file that this process wrote could still be open in another test's fork, and not run.
        let mut copy = Command::new("install");
        copy.arg(BINARY).arg(home.path()).assert().success();
        Unprivileged(home)
    }

    pub fn home(&self) -> &Path {
        self.0.path()
    }

    pub fn wiresum(&self, arguments: &str) -> Command {
        let mut command = command(&self.home().join("wiresum"), arguments);
        command
            .current_dir(self.home())
            .env("HOME", self.home())
            .env("TMPDIR", self.home());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        bounded(command)
    }
}
