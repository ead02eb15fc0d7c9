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
        Error::of(
            Kind::Remote,
            format!("the coordinator says: {}", sanitise(why)),
        )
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
    wiresum_trainer::Error,
    wiresum_trainer::model::Error
);

/// Returns the formatted text as an error, of the kind that `$make` makes, unless `$holds`.
macro_rules! ensure {
    ($holds:expr, $make:ident, $($text:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::$make(format!($($text)*)));
        }
    }};
}
pub(crate) use ensure;

/// Another party's words, made safe for a terminal.
pub(crate) fn sanitise(text: &str) -> String {
    let shown = text.chars().take(1000);
    shown
        .map(|c| if c.is_control() { '?' } else { c })
        .collect()
}
