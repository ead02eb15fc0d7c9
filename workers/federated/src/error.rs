//! Why a federation could not start, or go on.

use std::fmt::Display;

/// It is text, so that one party can tell it to another.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Usage,
    Run,
    Unrecoverable,
    Remote,
}

impl Error {
    /// Whether the arguments or the input were wrong, as against a run that failed.
    pub fn is_usage(&self) -> bool {
        self.kind == Kind::Usage
    }

    pub(crate) fn new(is_usage: bool, message: impl Display) -> Error {
        Error::of(if is_usage { Kind::Usage } else { Kind::Run }, message)
    }

    fn of(kind: Kind, message: impl Display) -> Error {
        let message = message.to_string();
        Error { message, kind }
    }

    pub(crate) fn usage(message: impl Display) -> Error {
        Error::of(Kind::Usage, message)
    }

    pub(crate) fn run(message: impl Display) -> Error {
        Error::of(Kind::Run, message)
    }

    /// A failure that a resumed run would meet again.
    pub(crate) fn unrecoverable(message: impl Display) -> Error {
        Error::of(Kind::Unrecoverable, message)
    }

    pub(crate) fn is_unrecoverable(&self) -> bool {
        self.kind == Kind::Unrecoverable
    }

    /// The reason for which the coordinator sent this client away.
    pub(crate) fn remote(why: &str) -> Error {
        let why = sanitise(why);
        Error::of(Kind::Remote, format!("the coordinator says: {why}"))
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.kind == Kind::Remote
    }
}

macro_rules! from_errors {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Error {
                Error::new(error.is_usage(), error)
            }
        }
    )*};
}

from_errors!(
    wiresum_collective::Error,
    wiresum_data::Error,
    wiresum_trainer::Error
);

/// Returns the formatted text as the error of a failed run, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($text:tt)*) => {
        bool::then_some($holds, ()).ok_or_else(|| $crate::Error::run(format!($($text)*)))?
    };
}

/// As [`ensure`], for wrong arguments or input.
macro_rules! ensure_usage {
    ($holds:expr, $($text:tt)*) => {
        bool::then_some($holds, ()).ok_or_else(|| $crate::Error::usage(format!($($text)*)))?
    };
}
pub(crate) use {ensure, ensure_usage};

/// Another party's text, made safe for a terminal.
pub(crate) fn sanitise(text: &str) -> String {
    let printable = |c: char| if c.is_control() { '?' } else { c };
    text.chars().take(1000).map(printable).collect()
}
