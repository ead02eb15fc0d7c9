//! What can go wrong in a lab.

use std::ffi::OsString;
use std::io;

use crate::FailedRanks;

/// A lab could not be built, or what ran in it failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is out of range. The text names it and the range.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "{need} needs network namespaces, which this process may not make: run it as root \
         (in a container, with CAP_SYS_ADMIN and CAP_NET_ADMIN). The udp engine and transport \
         on loopback need no privileges"
    )]
    Unprivileged { need: &'static str },
    #[error("`{program}` is not installed: the lab needs it (apt-get install {package})")]
    MissingTool {
        program: &'static str,
        package: &'static str,
    },
    #[error("`{program}` could not set the lab's network up: {message}")]
    Tool {
        program: &'static str,
        message: String,
    },
    #[error(
        "the lab cannot make a soft RoCE device for the verbs transport: {0}. It needs a kernel \
         with the rdma_rxe module, which works in network namespaces, as that of Linux 7.3 does; \
         `make guest` boots one"
    )]
    NoSoftRoce(String),
    #[error("could not start {program:?}: {source}")]
    Command {
        program: OsString,
        source: io::Error,
    },
    #[error("{0}")]
    Ranks(FailedRanks),
    #[error("the lab has no key: {0}")]
    Key(String),
    #[error("the lab's switch failed: {0}")]
    Switch(#[from] wiresum_dataplane::Error),
    /// SIGINT or SIGTERM came, and the ranks have been ended.
    #[error("interrupted")]
    Interrupted,
    #[error("could not {action}: {source}")]
    Io {
        action: &'static str,
        source: io::Error,
    },
}

impl Error {
    /// Whether the user's arguments or input were at fault, as against the run.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Invalid(_) => true,
            Error::Command { source, .. } => matches!(
                source.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
            ),
            Error::Ranks(ranks) => ranks.is_usage(),
            Error::Switch(error) => error.is_usage(),
            _ => false,
        }
    }

    /// If privileges were lacking, says what they are needed for.
    pub fn needed_for(self, need: &'static str) -> Error {
        match self {
            Error::Unprivileged { .. } => Error::Unprivileged { need },
            other => other,
        }
    }

    /// For `map_err`: says what was being done when the system refused.
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Error {
        move |source| Error::Io {
            action,
            source: source.into(),
        }
    }
}
