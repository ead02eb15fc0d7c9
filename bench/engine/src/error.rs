//! What can go wrong in a benchmark of an engine.

use std::io;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "the engine and the load generator need a CPU each, and this process may use only one; see `taskset`"
    )]
    OneCpu,
    #[error("wrong result: {0}")]
    WrongResult(String),
    #[error("the load generator could not join: {0}")]
    Join(String),
    #[error("--cores {0} needs as many CPUs, and this process may use only {1}; see `taskset`")]
    TooFewCpus(usize, usize),
    #[error("the worker's call failed: {0}")]
    Job(#[from] wiresum_protocol::client::Failure),
    #[error("no result came back to the load generator")]
    NoResult,
    /// Ports, a program or a helper process cannot be set up.
    #[error("{0}")]
    Setup(String),
    #[error("cannot {action}: {source}")]
    Io {
        action: &'static str,
        source: io::Error,
    },
    #[error(transparent)]
    Switch(#[from] wiresum_dataplane::Error),
    #[error(transparent)]
    Lab(#[from] wiresum_lab::Error),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::Io { action, source }
    }

    pub(crate) fn setup(cause: impl std::fmt::Display) -> Error {
        Error::Setup(cause.to_string())
    }
}
