//! The library's one error type.

use wiresum_protocol::client::Failure;
use wiresum_protocol::{Rank, UnknownName};

/// What failed, with the values involved and, where there is one, the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Kind>);

#[derive(Clone, Debug, thiserror::Error)]
enum Kind {
    #[error("{0}")]
    Usage(String),
    #[error("{cause} (switch {switch})")]
    Setup { cause: String, switch: String },
    #[error("{failure} (job {job:?} on {switch}){hint}")]
    Job {
        failure: Failure,
        job: String,
        switch: String,
        hint: String,
    },
}

impl Error {
    /// Whether an argument was wrong. Such an error sends nothing, and leaves a group usable.
    /// After any other error a group makes no more calls.
    pub fn is_usage(&self) -> bool {
        matches!(*self.0, Kind::Usage(_))
    }

    /// The rank that died, left early or never joined, if that is the cause. Of several, the first.
    pub fn rank(&self) -> Option<usize> {
        match &*self.0 {
            Kind::Job { failure, .. } => failure.culprit().map(Rank::index),
            Kind::Usage(_) | Kind::Setup { .. } => None,
        }
    }

    pub(crate) fn usage(message: impl ToString) -> Error {
        Error(Box::new(Kind::Usage(message.to_string())))
    }

    pub(crate) fn setup(cause: impl ToString, switch: &str) -> Error {
        Error(Box::new(Kind::Setup {
            cause: cause.to_string(),
            switch: switch.to_owned(),
        }))
    }

    pub(crate) fn job(failure: Failure, job: &str, switch: &str, hint: String) -> Error {
        Error(Box::new(Kind::Job {
            failure,
            job: job.to_owned(),
            switch: switch.to_owned(),
            hint,
        }))
    }
}

impl From<UnknownName> for Error {
    fn from(error: UnknownName) -> Error {
        Error::usage(error.to_string())
    }
}
