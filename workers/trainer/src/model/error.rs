//! Why a file could not be used, or a job on files failed.

use std::fmt::Display;
use std::path::Path;

/// Why a file could not be used, or a job on files failed. It is text, so that ranks can share it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    is_usage: bool,
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        self.is_usage
    }

    pub(crate) fn new(is_usage: bool, message: impl Display) -> Error {
        let message = message.to_string();
        Error { message, is_usage }
    }

    pub(crate) fn usage(message: impl Display) -> Error {
        Error::new(true, message)
    }

    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Error {
        Error::usage(format!("{}: {problem}", path.display()))
    }
}

impl From<wiresum_data::Error> for Error {
    fn from(error: wiresum_data::Error) -> Error {
        Error::new(!error.is_out_of_memory(), error)
    }
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Error {
        Error::new(error.is_usage(), error)
    }
}

/// An empty vector with room for `count` items, or an error that names `what`.
pub(crate) fn room_for<T>(count: usize, what: &str) -> Result<Vec<T>, Error> {
    let mut items = Vec::new();
    match items.try_reserve_exact(count) {
        Ok(()) => Ok(items),
        Err(_) => Err(Error::new(
            false,
            format!("not enough memory for {count} {what}"),
        )),
    }
}
