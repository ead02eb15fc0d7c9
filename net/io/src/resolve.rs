//! Turning `HOST:PORT` into an address.

use std::net::{SocketAddr, SocketAddrV4, ToSocketAddrs};

#[derive(Debug, thiserror::Error)]
pub enum ResolveError {
    #[error("the switch's address {0:?} is not HOST:PORT")]
    Form(String),
    #[error("cannot look up {0}: {1}")]
    Lookup(String, std::io::Error),
    #[error("{0} has no IPv4 address; wiresum needs one")]
    NoIpv4(String),
}

impl ResolveError {
    /// Whether the text is wrong, as against the name service failing.
    pub fn is_usage(&self) -> bool {
        !matches!(self, ResolveError::Lookup(..))
    }
}

pub fn resolve(switch: &str) -> Result<SocketAddrV4, ResolveError> {
    let port = switch
        .rsplit_once(':')
        .and_then(|(_, port)| port.parse::<u16>().ok());
    if port.is_none_or(|port| port == 0) {
        return Err(ResolveError::Form(switch.to_owned()));
    }
    let mut found = switch
        .to_socket_addrs()
        .map_err(|error| ResolveError::Lookup(switch.to_owned(), error))?;
    let address = found.find_map(|address| match address {
        SocketAddr::V4(address) => Some(address),
        SocketAddr::V6(_) => None,
    });
    address.ok_or_else(|| ResolveError::NoIpv4(switch.to_owned()))
}
