//! A baseline's process beside one rank of a job. A launcher lets each rank start MPI only once, so
//! the process stays for all rounds, and is blocked between them.
//!
//! Its standard input is a socket. It writes a byte there when it has met the others, and another
//! after each line of work. It ends when the socket does.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use wiresum_lab::{Binding, Scratch, Supervisor};

use super::log::Log;
use super::runner::CoprocessRunner;
use crate::communicator::{Communicator, IsDone};
use crate::locality::Locality;
use crate::series::{self, Series};
use crate::workload::Workload;
use crate::{Baseline, Error};

/// For the processes to meet, and to part. A firewall would keep them waiting for good.
const TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Coprocess {
    baseline: Baseline,
    pub(crate) runner: Box<dyn CoprocessRunner>,
    supervisor: Supervisor,
    socket: UnixStream,
    log: Log,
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
        let store = comm.rendezvous_address(locality)?;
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
        let log = Log::create(folder.path())?;
        let (socket, theirs) = UnixStream::pair().map_err(Error::io("open a socket pair"))?;
        command.stdin(OwnedFd::from(theirs)).stdout(log.stdio());
        // Open MPI may have the launcher kill the job at once, and a log would go with it.
        if baseline != Baseline::Mpi {
            command.stderr(log.stdio());
        }
        let (supervisor, _) = Supervisor::spawn(command, Binding::default())?;
        Ok(Coprocess {
            baseline,
            runner,
            supervisor,
            socket,
            log,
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
        let line = self.runner.request(comm.worker.world_size, workload, all) + "\n";
        // If it has died, the wait says why.
        let _ = self.socket.write_all(line.as_bytes());
        self.wait(comm, Coprocess::answered, None)?;
        let read = match comm.worker.rank {
            0 => series::read_round(self.folder.path(), all).map_err(Error::File),
            _ => Ok(()),
        };
        comm.agree(read)?;
        let mut algorithms = Vec::from_iter(all.iter().map(|one| one.algorithm.unwrap_or(0)));
        comm.worker.broadcast(&mut algorithms)?;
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
        step: fn(&mut Coprocess, Duration) -> IsDone,
        task: Option<&str>,
    ) -> Result<(), Error> {
        let start = Instant::now();
        comm.wait_for_all(|limit| match (step(self, limit), task) {
            (Ok(false), Some(task)) if start.elapsed() > TIMEOUT => {
                Err(self.failure(format!("did not {task} in {} s", TIMEOUT.as_secs())))
            }
            (is_done, _) => is_done,
        })
    }

    fn answered(&mut self, limit: Duration) -> IsDone {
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

    fn ended(&mut self, limit: Duration) -> IsDone {
        match self.supervisor.wait_for(limit) {
            Some(status) if !status.success() => Err(self.failure(format!("failed ({status})"))),
            status => Ok(status.is_some()),
        }
    }

    fn failure(&self, what: String) -> Error {
        Error::Coprocess {
            baseline: self.baseline.name(),
            what,
            log: self.log.tail(),
        }
    }
}
