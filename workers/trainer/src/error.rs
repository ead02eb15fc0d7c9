//! Why training was refused or failed.

use std::fmt::Display;
use std::path::Path;

/// Why training was refused or failed, or a file could not be used. If one rank of a job fails, all
/// do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, a file cannot be read, or the inputs do not fit together.
    #[error("{0}")]
    Invalid(String),

    /// Two ranks were given different data, settings or initial models.
    #[error(
        "ranks disagree on {what}: rank 0 has {first}, rank {rank} has {other}; \
         give every rank the same files and options"
    )]
    Disagreement {
        /// What differs, such as `--l2` or `the number of rows`.
        what: &'static str,
        /// The value on rank 0.
        first: String,
        /// The first rank that differs from rank 0.
        rank: usize,
        /// The value on that rank.
        other: String,
    },

    /// The step size that the user chose made the objective grow without bound.
    #[error(
        "training diverged in epoch {epoch} with step size {step}; \
         give a smaller --step, or none to have it chosen"
    )]
    Diverged {
        /// The epoch, counted from 1.
        epoch: usize,
        /// The step size that was given.
        step: f64,
    },

    /// The weights and the solver's state do not fit in memory.
    #[error("out of memory for {bytes} bytes of the solver's state; use more workers")]
    OutOfMemory {
        /// The allocation that failed.
        bytes: usize,
    },

    /// There is no GPU, or it is too small, or it failed.
    #[error("{0}")]
    Gpu(String),

    /// A file could not be written, and the one before it is still in place; or one did not fit in
    /// memory.
    #[error("{0}")]
    Failed(String),

    /// Another rank could not go on.
    #[error("{}{message}", if *rank == 0 { String::new() } else { format!("rank {rank}: ") })]
    RankFailed {
        /// The first such rank.
        rank: usize,
        /// Whether its arguments or its input were wrong.
        is_usage: bool,
        /// Its own message.
        message: String,
    },

    /// A sum could not be completed: a rank or the switch is gone.
    #[error(transparent)]
    Communicator(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::RankFailed { is_usage, .. } => *is_usage,
            _ => matches!(self, Self::Invalid(_) | Self::Disagreement { .. }),
        }
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Invalid(message.to_string())
    }

    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::Invalid(format!("{}: {problem}", path.display()))
    }

    /// For a name that is none of the enum `T`'s.
    pub(crate) fn no_such<T: strum::VariantNames>(what: &str, name: &str) -> Self {
        let names = T::VARIANTS.join(", ");
        Self::Invalid(format!(
            "there is no {what} {name:?}; choose one of {names}"
        ))
    }
}

impl From<wiresum_data::Error> for Error {
    fn from(error: wiresum_data::Error) -> Self {
        match error.is_out_of_memory() {
            true => Self::Failed(error.to_string()),
            false => Self::usage(error),
        }
    }
}

/// Returns an [`Error::Invalid`] with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        match $holds {
            true => {}
            false => return Err($crate::Error::Invalid(format!($($message)*))),
        }
    };
}
pub(crate) use ensure;
