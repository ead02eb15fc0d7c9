//! What a transport does for a channel.

use std::net::Ipv4Addr;
use std::time::Duration;

use crate::Error;

pub trait Link: Send {
    /// Whether [`Link::flush`] carries the frames through the kernel, and so is part of the wait.
    const FLUSH_IS_WAITING: bool;

    fn queue_pair(&self) -> u32;

    /// The ring that results pass in a driver of the kernel's, if they do and it tells its size.
    fn ring_frames(&self) -> Option<usize> {
        None
    }

    /// Once, with the switch's answer.
    fn connect(&mut self, fabric: Ipv4Addr, queue_pair: u32) -> Result<(), Error>;

    /// Queues one message of `packets` packets, which are `words` and then zeros.
    fn send(&mut self, words: &[i32], packets: usize) -> Result<(), Error>;

    fn flush(&mut self) -> Result<(), Error>;

    /// Shows the results that have come, in order, each of one or more whole packets.
    fn receive(&mut self, visit: impl FnMut(&[u8])) -> Result<(), Error>;

    /// Whether [`Link::take_round_trip`] is wanted.
    fn set_timestamps(&mut self, _on: bool) {}

    /// By the NIC's clock, if it has one: from the first departure to the latest arrival, since the
    /// last time that it was asked.
    fn take_round_trip(&mut self) -> Option<Duration> {
        None
    }

    /// Until a result comes, or for `limit`.
    fn sleep(&mut self, limit: Duration) -> Result<(), Error>;
}
