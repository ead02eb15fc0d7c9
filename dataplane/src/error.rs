//! Why a switch cannot start, or go on.

use std::io;
use std::net::{SocketAddr, SocketAddrV4};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot listen on {address}: {source}")]
    Listen {
        address: SocketAddrV4,
        source: io::Error,
    },
    #[error(
        "cannot serve SwitchML's controller on {address}: {source}; name another address with --controller"
    )]
    Controller {
        address: SocketAddr,
        source: io::Error,
    },
    #[error(
        "cannot serve mpitofino's control service on {address}: {source}; give --controller an address that the kernel has, and a free port"
    )]
    ControlService {
        address: SocketAddr,
        source: io::Error,
    },
    #[error("cannot serve metrics on {address}: {source}")]
    Metrics {
        address: SocketAddr,
        source: io::Error,
    },
    #[error("the switch panicked")]
    Panicked,
    #[error("this engine needs --iface, or a --listen address that belongs to one interface")]
    NoInterface,
    #[error("cannot get random bytes: {0}")]
    Random(io::Error),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot start a polling thread: {0}")]
    Thread(io::Error),
    /// An interface or an XDP program cannot be used.
    #[error("{0}")]
    Device(String),
}

impl Error {
    /// Whether the request itself is wrong, on any machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Error::Invalid(_) | Error::NoInterface)
    }

    pub(crate) fn device(cause: impl std::error::Error) -> Error {
        Error::Device(cause.to_string())
    }
}
