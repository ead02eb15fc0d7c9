//! Accepting connections, each on a thread of its own.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use super::{Channel, Fault};
use crate::{Credentials, Error};

/// More than this are closed at once.
const MAX_CONNECTIONS: usize = 1000;

/// Dropping it stops the accepting. Open connections go on.
pub(crate) struct Door {
    listener: Arc<TcpListener>,
    closed: Arc<AtomicBool>,
}

impl Door {
    /// `serve` gets each caller that the credentials accept.
    pub(crate) fn open(
        listener: TcpListener,
        credentials: Credentials,
        timeout: Duration,
        serve: impl Fn(Channel) + Send + Sync + 'static,
    ) -> Result<Door, Error> {
        let door = Door {
            listener: Arc::new(listener),
            closed: Arc::default(),
        };
        let greet = Arc::new(move |stream, caller: SocketAddr| {
            match Channel::open(stream, false, &credentials, timeout) {
                Ok(channel) => serve(channel),
                Err(Fault::Refused(why)) => tracing::warn!("no entry for {caller}: {why}"),
                Err(Fault::Lost(why)) => tracing::debug!("lost {caller}: {why}"),
            }
        });
        let (listener, closed) = (Arc::clone(&door.listener), Arc::clone(&door.closed));
        let accept = move || {
            while !closed.load(Ordering::Relaxed) {
                match listener.accept() {
                    Ok((stream, caller)) if Arc::strong_count(&greet) <= MAX_CONNECTIONS => {
                        let (greet, builder) = (Arc::clone(&greet), thread::Builder::new());
                        let _ = builder
                            .name("fed-serve".into())
                            .spawn(move || greet(stream, caller));
                    }
                    // Out of descriptors, most likely.
                    _ => thread::sleep(Duration::from_millis(10)),
                }
            }
        };
        let started = thread::Builder::new()
            .name("fed-accept".into())
            .spawn(accept);
        started.map_err(|error| Error::run(format!("cannot start a thread: {error}")))?;
        Ok(door)
    }
}

impl Drop for Door {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Relaxed);
        let _ = rustix::net::shutdown(&*self.listener, rustix::net::Shutdown::Both);
    }
}
