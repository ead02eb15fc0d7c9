//! Sending that never blocks, with heartbeats in between.

use std::net::Shutdown;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;

use super::channel::{Fault, Writer};
use super::{Packet, Patience};

/// A peer that lets this many messages pile up is not reading them.
const BACKLOG: usize = 256;

/// Dropping it sends what is queued, and then closes the connection.
pub(crate) struct Link(Option<SyncSender<Packet>>);

impl Link {
    pub(crate) fn start(mut writer: Writer, patience: Patience) -> Result<Link, Fault> {
        let (queue, packets) = mpsc::sync_channel(BACKLOG);
        thread::Builder::new()
            .name("fed-send".into())
            .spawn(move || {
                loop {
                    let sent = match packets.recv_timeout(patience.heartbeat()) {
                        Ok(packet) => writer.send(&packet),
                        Err(RecvTimeoutError::Timeout) => writer.heartbeat(),
                        // Closing both ways could make TCP discard what the peer has yet to read.
                        Err(RecvTimeoutError::Disconnected) => return writer.shut(Shutdown::Write),
                    };
                    if sent.is_err() {
                        return writer.shut(Shutdown::Both);
                    }
                }
            })?;
        Ok(Link(Some(queue)))
    }

    /// A failure shows at the reading end.
    pub(crate) fn send(&mut self, packet: Packet) {
        self.0.take_if(|queue| queue.try_send(packet).is_err());
    }
}
