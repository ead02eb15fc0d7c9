//! What a switch needs of a port that moves whole Ethernet frames.

use std::time::Duration;

use wiresum_protocol::wire::vlan::Vlan;

/// One thread's share of the switch's ports, which are numbered from 0: some receive queues, and
/// a way to send on every port.
pub trait FramePorts: Send {
    type Sender: FrameSender;

    /// Shows `visit` a burst from each receive queue: the port, the frame, and the sender for
    /// any replies. Returns the number of frames.
    fn receive(&mut self, visit: impl FnMut(u8, &[u8], &mut Self::Sender)) -> usize;

    fn sender(&mut self) -> &mut Self::Sender;

    /// Sleeps for `limit` at most. Ports that nothing can wake poll now and then instead: often
    /// if `expecting` frames, and otherwise rarely enough to leave the core idle.
    fn sleep(&mut self, limit: Duration, expecting: bool);
}

pub trait FrameSender {
    /// Queues a frame of `len` bytes, all of which `fill` writes. With no room it is lost.
    fn send_with(&mut self, port: u8, len: usize, fill: impl FnOnce(&mut [u8]));

    /// The same for an untagged frame, which leaves with the tag of `vlan`.
    #[inline(always)]
    fn send_on(&mut self, port: u8, vlan: Vlan, len: usize, fill: impl FnOnce(&mut [u8])) {
        self.send_with(
            port,
            vlan.frame_len(len),
            #[inline(always)]
            |frame| vlan.write(frame, fill),
        );
    }

    /// Sends what is queued.
    fn flush(&mut self);
}

/// A sender that can push back, for a protocol that cannot recover from a loss.
pub trait LosslessSender: FrameSender {
    /// From now on, frames that a full ring refuses wait for the next [`FrameSender::flush`].
    fn keep_unsent(&mut self) {}

    /// Whether the next frame for `port` will be taken. It may send some to make room.
    fn has_room(&mut self, port: u8) -> bool;

    /// Whether frames wait for a flush.
    fn has_unsent(&self) -> bool;
}
