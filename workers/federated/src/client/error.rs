//! Why a session with the coordinator ended early.

use crate::Error;
use crate::net::ConnectionError;

pub(super) enum SessionError {
    /// It is worth connecting again.
    Lost(String),
    Failed(Error),
}

pub(super) fn violation(what: &str) -> SessionError {
    Error::run(format!("the coordinator broke the protocol: {what}")).into()
}

impl From<Error> for SessionError {
    fn from(error: Error) -> SessionError {
        SessionError::Failed(error)
    }
}

impl From<ConnectionError> for SessionError {
    fn from(error: ConnectionError) -> SessionError {
        match error {
            ConnectionError::Lost(why) => SessionError::Lost(why),
            ConnectionError::Refused(why) => SessionError::Failed(Error::run(format!(
                "cannot connect to the coordinator: {why}"
            ))),
        }
    }
}
