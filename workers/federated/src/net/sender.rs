//! Sending that never blocks, with heartbeats in between.

use std::net::Shutdown;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::{io, thread};

use super::channel::{ConnectionError, Writer};
use super::{Message, Timeouts};

/// A peer that lets this many messages pile up is not reading them.
const BACKLOG: usize = 256;

/// Dropping it sends what is queued, and then closes the connection.
pub(crate) struct Sender(Option<SyncSender<Message>>);

impl Sender {
    pub(crate) fn start(mut writer: Writer, timeouts: Timeouts) -> Result<Sender, ConnectionError> {
        let (queue, messages) = mpsc::sync_channel(BACKLOG);
        spawn("fed-send", move || {
            loop {
                let sent = match messages.recv_timeout(timeouts.heartbeat()) {
                    Ok(message) => writer.send(&message),
                    Err(RecvTimeoutError::Timeout) => writer.heartbeat(),
                    // Closing both ways could make TCP discard what the peer has yet to read.
                    Err(RecvTimeoutError::Disconnected) => return writer.shut(Shutdown::Write),
                };
                if sent.is_err() {
                    return writer.shut(Shutdown::Both);
                }
            }
        })?;
        Ok(Sender(Some(queue)))
    }

    /// A failure shows at the reading end.
    pub(crate) fn send(&mut self, message: Message) {
        self.0.take_if(|queue| queue.try_send(message).is_err());
    }
}

/// Starts a named thread that nobody joins.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name(name.into());
    builder.spawn(run).map(drop)
}
