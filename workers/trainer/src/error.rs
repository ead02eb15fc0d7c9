//! Why training was refused or failed.

/// Why training was refused or failed. If one rank of a job fails, all do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range, or the data, targets and initial model do not fit together.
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

    /// A checkpoint could not be written. The one before it is still in place.
    #[error("{0}")]
    Checkpoint(String),

    /// Another rank could not go on, for a reason that only it knows.
    #[error("rank {rank} could not go on with training; see its own message")]
    RankFailed {
        /// The first such rank.
        rank: usize,
    },

    /// A sum could not be completed: a rank or the switch is gone.
    #[error(transparent)]
    Exchange(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Disagreement { .. })
    }
}
