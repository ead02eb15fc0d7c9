//! Why there is no report.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{}:{line}: {problem}", path.display())]
    Input {
        path: PathBuf,
        line: usize,
        problem: String,
    },
    #[error("{}: {problem}", path.display())]
    File { path: PathBuf, problem: String },
    #[error("{0}")]
    Place(String),
    #[error("{0}")]
    Write(String),
    #[error("cannot draw {title:?}: {cause}")]
    Draw { title: String, cause: String },
}

impl Error {
    /// Whether an argument or an input was wrong.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Error::Input { .. } | Error::File { .. } | Error::Place(_)
        )
    }

    pub(crate) fn file(path: &Path, problem: impl ToString) -> Error {
        Error::File {
            path: path.to_owned(),
            problem: problem.to_string(),
        }
    }
}
