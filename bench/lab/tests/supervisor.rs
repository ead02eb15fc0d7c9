//! What a supervisor promises of one child. The end-to-end tests of `wiresum run` cover ranks.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use wiresum_lab::{Binding, Pipes, Supervisor};

fn spawn(script: &str) -> (Supervisor, Pipes) {
    let mut command = Command::new("sh");
    command.args(["-c", script]).stdout(Stdio::piped());
    Supervisor::spawn(command, Binding::default()).unwrap()
}

#[test]
fn a_wait_ends_with_its_timeout_or_with_the_status() {
    let (mut sleeper, _) = spawn("exec sleep 600");
    assert_eq!(sleeper.wait_for(Duration::from_millis(10)), None);
    assert_eq!(sleeper.kill().unwrap().signal(), Some(9));

    let (mut failing, _) = spawn("exit 3");
    let status = failing.wait_for(Duration::from_secs(60));
    assert_eq!(status.unwrap().code(), Some(3));
    assert_eq!(failing.kill(), status);
}

#[test]
fn a_grandchild_ends_when_the_supervisor_is_dropped() {
    let (supervisor, pipes) = spawn("sleep 600 & echo; wait");
    let mut output = pipes.stdout.unwrap();
    output.read_exact(&mut [0]).unwrap();
    drop(supervisor);
    // The pipe closes only when both processes have gone.
    assert_eq!(output.read(&mut [0]).unwrap(), 0);
}
