//! What can be wrong with a file, and where.

use std::collections::TryReserveError;
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A file that cannot be read. The message names the file, the place, the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{}: {fault}", path.display())]
pub struct Error {
    path: PathBuf,
    fault: Fault,
}

impl Error {
    /// Whether the machine, not the file, is the cause.
    pub fn is_out_of_memory(&self) -> bool {
        matches!(self.fault, Fault::OutOfMemory(_))
    }

    /// Whether the arguments or the input are wrong, as against memory or disk running out.
    pub fn is_usage(&self) -> bool {
        !matches!(self.fault, Fault::OutOfMemory(_) | Fault::Unwritable(_))
    }
}

/// An [`Error`] that does not know its file yet.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("not enough memory for {0}")]
    OutOfMemory(String),
    #[error("cannot write it: {0}")]
    Unwritable(io::Error),
    #[error("the file changed while it was being read; run again once it is complete")]
    Changed,
    /// The sink wants no more rows.
    #[error("reading was stopped")]
    Stopped,
}

impl Fault {
    pub(crate) fn at(place: impl fmt::Display, problem: impl fmt::Display) -> Fault {
        Fault::Invalid(format!("{place}: {problem}"))
    }

    pub(crate) fn in_file(self, path: &Path) -> Error {
        Error {
            path: path.to_owned(),
            fault: self,
        }
    }
}

impl From<TryReserveError> for Fault {
    fn from(_: TryReserveError) -> Fault {
        Fault::OutOfMemory("one label a row".into())
    }
}

/// Returns a [`Fault::Invalid`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Fault::Invalid(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// Text from a file, made fit for a message: quoted, short, and with no control characters.
pub fn quoted(text: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 40;
    let text = String::from_utf8_lossy(text.as_ref());
    let shown: String = text.chars().take(SHOWN).collect();
    let more = if shown.len() < text.len() { "..." } else { "" };
    format!("{shown:?}{more}")
}
