//! A baseline's process beside one rank of a job. A launcher lets each rank start MPI only once, so
//! the process stays for all rounds, and is blocked between them.
//!
//! Its standard input is a socket. It writes a byte there when it has met the others, and another
//! after each line of work. It ends when the socket does.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, set_parent_process_death_signal};
use wiresum_lab::Scratch;

use crate::baseline::CoprocessRunner;
use crate::communicator::{Communicator, Progress};
use crate::locality::Locality;
use crate::series::{self, Series};
use crate::workload::Workload;
use crate::{Baseline, Error, TIMES, last_lines};

/// For the processes to meet, and to part. A firewall would keep them waiting for good.
const TIMEOUT: Duration = Duration::from_secs(120);
const LOG: &str = "log";

pub(crate) struct Coprocess {
    baseline: Baseline,
    pub(crate) runner: Box<dyn CoprocessRunner>,
    child: Child,
    socket: UnixStream,
    folder: Scratch,
}

impl Coprocess {
    /// Starts it on all ranks, or fails on all.
    pub(crate) fn start(
        baseline: Baseline,
        runner: Box<dyn CoprocessRunner>,
        locality: &Locality,
        comm: &mut Communicator,
    ) -> Result<Coprocess, Error> {
        let store = comm.store(locality)?;
        let mut coprocess = comm.agree(Coprocess::spawn(baseline, runner, locality, &store))?;
        coprocess.wait(comm, Coprocess::answered, Some("meet the other ranks'"))?;
        Ok(coprocess)
    }

    fn spawn(
        baseline: Baseline,
        runner: Box<dyn CoprocessRunner>,
        locality: &Locality,
        store: &str,
    ) -> Result<Coprocess, Error> {
        let folder = Scratch::new()?;
        let mut command = runner.coprocess_command(locality, store, folder.path())?;
        // SAFETY: the closure makes one system call, which is sound between fork and exec.
        unsafe {
            command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
        }
        let mut spawn = || -> io::Result<_> {
            let log = File::create(folder.path().join(LOG))?;
            let (ours, theirs) = UnixStream::pair()?;
            command.stdin(OwnedFd::from(theirs));
            // Open MPI may have the launcher kill the job at once, and a log would go with it.
            if baseline != Baseline::Mpi {
                command.stderr(log.try_clone()?);
            }
            Ok((command.stdout(log).spawn()?, ours))
        };
        let (child, socket) = spawn().map_err(Error::io("start the baseline"))?;
        Ok(Coprocess {
            baseline,
            runner,
            child,
            socket,
            folder,
        })
    }

    /// Runs one round. Only rank 0 gets the times.
    pub(crate) fn round(
        &mut self,
        comm: &mut Communicator,
        workload: &Workload,
        all: &mut [Series],
    ) -> Result<(), Error> {
        let line = self.runner.request(comm.group.world_size(), workload, all) + "\n";
        // If it has died, the wait says why.
        let _ = self.socket.write_all(line.as_bytes());
        self.wait(comm, Coprocess::answered, None)?;
        let absorbed = match comm.group.rank() {
            0 => series::read_round(&self.folder.path().join(TIMES), all),
            _ => Ok(()),
        };
        comm.agree(absorbed)?;
        let mut algorithms = Vec::from_iter(all.iter().map(|one| one.algorithm.unwrap_or(0)));
        comm.group.broadcast(&mut algorithms, 0)?;
        for (series, algorithm) in all.iter_mut().zip(algorithms) {
            series.algorithm = Some(algorithm);
        }
        Ok(())
    }

    /// `mpirun` fails a job in which MPI was started and not finalised.
    pub(crate) fn finish(&mut self, comm: &mut Communicator) -> Result<(), Error> {
        let _ = self.socket.shutdown(Shutdown::Write);
        self.wait(comm, Coprocess::ended, Some("end"))
    }

    /// Waits until `step` is done on all ranks. A `task` must be done within [`TIMEOUT`].
    fn wait(
        &mut self,
        comm: &mut Communicator,
        step: fn(&mut Coprocess, Duration) -> Progress,
        task: Option<&str>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        comm.wait_for_all(|limit| match (step(self, limit), task) {
            (Ok(false), Some(task)) if start.elapsed() > TIMEOUT => {
                Err(self.failure(format!("did not {task} in {} s", TIMEOUT.as_secs())))
            }
            (progress, _) => progress,
        })
    }

    fn answered(&mut self, limit: Duration) -> Progress {
        let timed = self.socket.set_read_timeout(Some(limit));
        match timed.and_then(|()| self.socket.read(&mut [0])) {
            Ok(1) => Ok(true),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(false),
            _ => match self.ended(limit)? {
                true => Err(self.failure("ended early".into())),
                false => Ok(false),
            },
        }
    }

    fn ended(&mut self, limit: Duration) -> Progress {
        let start = Instant::now();
        while start.elapsed() < limit {
            let status = self.child.try_wait();
            match status.map_err(Error::io("wait for the baseline"))? {
                Some(status) if status.success() => return Ok(true),
                Some(status) => return Err(self.failure(format!("failed ({status})"))),
                None => thread::sleep(Duration::from_millis(5)),
            }
        }
        Ok(false)
    }

    fn failure(&self, what: String) -> Error {
        Error::Coprocess {
            baseline: self.baseline,
            what,
            log: last_lines(&fs::read(self.folder.path().join(LOG)).unwrap_or_default()),
        }
    }
}

impl Drop for Coprocess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
