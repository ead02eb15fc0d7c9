//! Processes that start together and end together.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use crate::watchdog::Watchdog;
use crate::{Error, Host, signals};

/// How long the others have to report a failure, and then to act on a signal.
const GRACE_PERIOD: Duration = Duration::from_secs(1);
/// How often a waiting launcher wakes. Rarely, since it shares cores with ranks that are timed.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where a process or thread runs. What is left out is as for the launcher.
#[derive(Clone, Default)]
pub(crate) struct Binding {
    pub(crate) host: Option<Host>,
    pub(crate) cpu: Option<usize>,
}

impl Binding {
    /// Moves the calling thread there.
    pub(crate) fn apply(&self) -> Result<(), Error> {
        self.host.as_ref().map_or(Ok(()), Host::enter)?;
        let pinned = self.cpu.map_or(Ok(()), wiresum_dataplane::pin_to_cpu);
        pinned.map_err(Error::io("pin to a CPU"))
    }
}

/// Each member leads a process group, so that its own children are ended with it. No member is
/// reaped before the last signal is sent, so no signal can reach a stranger that got its number.
pub(crate) struct Supervisor {
    members: Vec<Child>,
    running: usize,
    watchdog: Watchdog,
    exits: (Sender<Exit>, Receiver<Exit>),
}

struct Exit {
    member: usize,
    succeeded: bool,
}

/// How a supervisor ended.
pub(crate) struct Ending {
    /// The members that failed by themselves, earliest first.
    pub(crate) failed: Vec<(usize, ExitStatus)>,
    /// How many were still running and had to be stopped.
    pub(crate) stopped: usize,
}

impl Supervisor {
    pub(crate) fn new() -> Result<Supervisor, Error> {
        Ok(Supervisor {
            members: Vec::new(),
            running: 0,
            watchdog: Watchdog::of_groups()?,
            exits: mpsc::channel(),
        })
    }

    /// The process inherits its binding from a thread that then waits for it. That thread has to
    /// stay, since the parent-death signal follows the thread and not the process.
    pub(crate) fn start(&mut self, command: Command, binding: Binding) -> Result<(), Error> {
        let (member, exits) = (self.members.len(), self.exits.0.clone());
        let (report, started) = mpsc::channel();
        let watch = move || {
            let child = binding.apply().and_then(|()| spawn(command));
            let pid = child.as_ref().ok().map(Pid::from_child);
            let _ = report.send(child);
            if let Some(pid) = pid {
                let succeeded = succeeds(pid);
                let _ = exits.send(Exit { member, succeeded });
            }
        };
        thread::Builder::new()
            .spawn(watch)
            .map_err(Error::io("start a thread"))?;
        let child = started.recv().map_err(io::Error::other);
        let child = child.map_err(Error::io("start a process"))??;
        let group = child.id();
        self.members.push(child);
        self.running += 1;
        self.watchdog
            .watch(group)
            .map_err(Error::io("reach the lab's watchdog process"))
    }

    /// Waits until all have exited, one has failed, a signal has come or `give_up` is true.
    pub(crate) fn wait(mut self, give_up: impl Fn() -> bool) -> Result<Ending, Error> {
        let mut failed = Vec::new();
        while self.running > 0 && failed.is_empty() && signals::caught().is_none() && !give_up() {
            failed.extend(self.next_failure(POLL_INTERVAL));
        }
        if !failed.is_empty() {
            failed.extend(self.failures_within(GRACE_PERIOD));
        }
        let stopped = self.running;
        self.signal(signals::caught().unwrap_or(Signal::TERM));
        self.failures_within(GRACE_PERIOD);
        let statuses = self.finish();
        if signals::caught().is_some() {
            return Err(Error::Interrupted);
        }
        let statuses = statuses.map_err(Error::io("wait for a process"))?;
        let failed = failed.into_iter().map(|member| (member, statuses[member]));
        Ok(Ending {
            failed: failed.collect(),
            stopped,
        })
    }

    fn next_failure(&mut self, timeout: Duration) -> Option<usize> {
        let Exit { member, succeeded } = self.exits.1.recv_timeout(timeout).ok()?;
        self.running -= 1;
        (!succeeded).then_some(member)
    }

    fn failures_within(&mut self, timeout: Duration) -> Vec<usize> {
        let (start, mut failed) = (Instant::now(), Vec::new());
        while self.running > 0
            && let Some(left) = timeout.checked_sub(start.elapsed())
        {
            failed.extend(self.next_failure(left));
        }
        failed
    }

    fn signal(&self, signal: Signal) {
        for member in &self.members {
            let _ = process::kill_process_group(Pid::from_child(member), signal);
        }
    }

    fn finish(&mut self) -> io::Result<Vec<ExitStatus>> {
        self.signal(Signal::KILL);
        self.watchdog.dismiss();
        let reap = |mut member: Child| {
            // It may have left its group.
            let _ = member.kill();
            member.wait()
        };
        self.members.drain(..).map(reap).collect()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn spawn(mut command: Command) -> Result<Child, Error> {
    let launcher = process::getpid();
    let die_with_launcher = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(launcher) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        Ok(())
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(die_with_launcher) };
    command
        .process_group(0)
        .spawn()
        .map_err(|source| Error::Command {
            program: command.get_program().to_owned(),
            source,
        })
}

/// Waits for the process to exit, and leaves it unreaped.
fn succeeds(pid: Pid) -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    let status = retry_on_intr(|| process::waitid(WaitId::Pid(pid), options));
    matches!(status, Ok(Some(status)) if status.exit_status() == Some(0))
}
