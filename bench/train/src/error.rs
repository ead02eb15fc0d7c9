//! Why a benchmark of training could not be set up or finished.

use wiresum_bench_common::files::FileError;
use wiresum_data::{MAX_FEATURES, MAX_ROWS};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "give ROWSxFEATURES, such as 4096x32768, with 1 to {MAX_ROWS} rows and 1 to {MAX_FEATURES} \
         features, or one of gisette, real-sim, rcv1 and avazu"
    )]
    Shape,
    #[error("give the share of values that are not zero, above 0 and at most 1")]
    Density,
    #[error(
        "this worker's part of the data needs {bytes} bytes, which is more than there is; give a smaller --shape or --density"
    )]
    TooLarge { bytes: u64 },
    /// The options do not go together, or an external trainer is not installed.
    #[error("{0}")]
    Invalid(String),
    /// An external trainer failed, or results contradict each other.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Lab(#[from] wiresum_lab::Error),
    #[error(transparent)]
    Training(#[from] wiresum_trainer::Error),
    #[error(transparent)]
    Data(#[from] wiresum_data::Error),
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Shape | Error::Density | Error::TooLarge { .. } | Error::Invalid(_) => true,
            Error::Failed(_) | Error::File(_) => false,
            Error::Lab(error) => error.is_usage(),
            Error::Training(error) => error.is_usage(),
            Error::Data(error) => !error.is_out_of_memory(),
        }
    }
}
