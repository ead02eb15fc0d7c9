//! Why a comparison failed.

use std::io;
use std::path::{Path, PathBuf};

/// Why a comparison could not be set up or finished.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options do not go together, or a peer is not installed.
    #[error("{0}")]
    Invalid(String),
    /// A peer failed, or results contradict each other.
    #[error("{0}")]
    Failed(String),
    /// A temporary file could not be written or read.
    #[error("{}: {source}; TMPDIR sets the folder for such files", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The lab or one of its ranks failed.
    #[error(transparent)]
    Lab(#[from] wiresum_lab::Error),
    /// Training failed.
    #[error(transparent)]
    Training(#[from] wiresum_trainer::Error),
    /// The data could not be read.
    #[error(transparent)]
    Data(#[from] wiresum_data::Error),
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Invalid(_) => true,
            Error::Failed(_) | Error::File { .. } => false,
            Error::Lab(error) => error.is_usage(),
            Error::Training(error) => error.is_usage(),
            Error::Data(error) => !error.is_out_of_memory(),
        }
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Error {
        |source| Error::File {
            path: path.to_owned(),
            source,
        }
    }
}
