//! What can go wrong in a benchmark of AllReduce.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use wiresum_bench_common::files::FileError;
use wiresum_collective::RankError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range. The text names it and the range.
    #[error("{0}")]
    Invalid(String),
    #[error("wrong sum: {0}")]
    WrongSum(String),
    #[error("the echo of call {call} came back with other bytes than were sent")]
    WrongEcho { call: u32 },
    #[error("no echo came back for {0:?}: on a link that slow, raise --timeout")]
    NoEcho(Duration),
    #[error("rank {rank} finished no echo for {timeout:?}: for calls that long, raise --timeout")]
    EchoStalled { rank: usize, timeout: Duration },
    #[error("the echo's port failed: {0}")]
    EchoPort(wiresum_netio::Error),
    #[error("the baseline needs Open MPI (apt-get install openmpi-bin libopenmpi-dev): {0}")]
    NoMpi(String),
    #[error("the Open MPI baseline gave no result (mpirun's {status}):\n{log}")]
    Mpi { status: ExitStatus, log: String },
    #[error(
        "mca_coll_wiresum.so is neither beside {} nor in its ../lib/openmpi; \
         `make build` makes it where Open MPI is installed",
        .0.display()
    )]
    NoComponent(PathBuf),
    #[error("Open MPI sent nothing through the switch:\n{0}")]
    NotOffloaded(String),
    #[error("the baseline needs {remedy}: {cause}")]
    NoTorch { remedy: &'static str, cause: String },
    #[error("the PyTorch baseline gave no result ({ranks}):\n{log}")]
    Torch { ranks: String, log: String },
    #[error("the {baseline} baseline {what}\n{log}")]
    Coprocess {
        baseline: &'static str,
        what: String,
        log: String,
    },
    /// One rank's error, as all ranks report it.
    #[error("rank {}: {}", .0.rank, .0.message.trim_end())]
    Rank(RankError),
    #[error("could not {action}: {source}")]
    Io {
        action: &'static str,
        source: io::Error,
    },
    #[error("{0}")]
    Output(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Collective(#[from] wiresum_collective::Error),
    #[error(transparent)]
    MpiTofino(#[from] wiresum_bench_mpitofino::Error),
    #[error(transparent)]
    Lab(#[from] wiresum_lab::Error),
}

impl Error {
    /// Whether the user's arguments were at fault, as against the run.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Invalid(_) => true,
            Error::Rank(error) => error.is_usage,
            Error::Collective(error) => error.is_usage(),
            Error::MpiTofino(error) => error.is_usage(),
            Error::Lab(error) => error.is_usage(),
            _ => false,
        }
    }

    /// For `map_err`.
    pub(crate) fn io(action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::Io { action, source }
    }
}
