//! Accepting connections, each on a thread of its own.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::sender::spawn;
use super::{Channel, ConnectionError};
use crate::{Credentials, Error};

/// More than this are closed at once.
const MAX_CONNECTIONS: usize = 1000;

/// Dropping it stops the accepting. Open connections go on.
pub(crate) struct Acceptor {
    listener: Arc<TcpListener>,
    closed: Arc<AtomicBool>,
}

impl Acceptor {
    /// `serve` gets each peer that the credentials accept.
    pub(crate) fn open(
        listener: TcpListener,
        credentials: Credentials,
        timeout: Duration,
        serve: impl Fn(Channel) + Send + Sync + 'static,
    ) -> Result<Acceptor, Error> {
        let acceptor = Acceptor {
            listener: Arc::new(listener),
            closed: Arc::default(),
        };
        let handle = Arc::new(move |stream, address: SocketAddr| {
            match Channel::open(stream, false, &credentials, timeout) {
                Ok(channel) => serve(channel),
                Err(ConnectionError::Refused(why)) => {
                    tracing::warn!("refused {address}: {why}")
                }
                Err(ConnectionError::Lost(why)) => tracing::debug!("lost {address}: {why}"),
            }
        });
        let (listener, closed) = (Arc::clone(&acceptor.listener), Arc::clone(&acceptor.closed));
        let accept = move || {
            while !closed.load(Ordering::Relaxed) {
                match listener.accept() {
                    Ok((stream, address)) if Arc::strong_count(&handle) <= MAX_CONNECTIONS => {
                        let handle = Arc::clone(&handle);
                        let _ = spawn("fed-serve", move || handle(stream, address));
                    }
                    // Out of descriptors, most likely.
                    _ => thread::sleep(Duration::from_millis(10)),
                }
            }
        };
        spawn("fed-accept", accept)
            .map_err(|error| Error::run(format!("cannot start a thread: {error}")))?;
        Ok(acceptor)
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        let _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
    }
}
