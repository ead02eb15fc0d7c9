//! The `afxdp` transport, speaking RoCEv2.

use std::time::Instant;

use wiresum_protocol::Time;
use wiresum_protocol::client::{Outbox, Socket};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, IP_UDP_LEN};
use wiresum_protocol::wire::roce::{self, Connection};
use wiresum_protocol::wire::{Received, checksum};

use super::{AfXdpPort, PollFds, Port};
use crate::{Error, RoundTrip};

/// It speaks plain UDP until the switch's replies have shown the next hop's MAC address. Only the
/// last of them is passed on, with its cookie, so all that a job depends on uses the connection.
pub struct RocePort {
    frames: AfXdpPort,
    connection: Option<Connection>,
    sequence: u32,
}

impl RocePort {
    pub fn new(frames: AfXdpPort) -> RocePort {
        RocePort {
            frames,
            connection: None,
            sequence: 0,
        }
    }

    /// The UDP port that we hold is the queue pair's number, so no other rank of this host has it.
    #[cold]
    fn connect(&mut self, plain: Flow) {
        let (ours, switch) = (plain.source.address, plain.destination.address);
        let flow = roce::addresses([*switch.ip(), *ours.ip()], ours.port().into());
        if let Err(error) = self.frames.queues.follow(flow) {
            self.frames.failure = Some(error);
        }
        self.connection = Some(Connection::new(plain, ours.port().into()));
    }
}

impl Outbox for RocePort {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        let Some(connection) = &self.connection else {
            return self.frames.send_with(len, fill);
        };
        self.frames.send_frame(roce::frame_len(len), |frame| {
            connection.write(self.sequence, len, frame, fill);
        });
        self.sequence = self.sequence.wrapping_add(1);
    }
}

impl Socket for RocePort {
    #[inline]
    fn flush(&mut self) {
        self.frames.flush();
    }

    #[inline]
    fn receive(&mut self, now: Time, mut visit: impl FnMut(Received)) -> bool {
        if self.connection.is_none() {
            let mut last = None;
            let received = self
                .frames
                .receive(now, |reply| last = Some(reply.bytes.to_vec()));
            if let Some(plain) = self.frames.to_switch.confirmed {
                self.connect(plain);
                last.iter().for_each(|reply| visit(reply.into()));
            }
            return received;
        }
        self.frames.receive_frames(|frame, _, datagram| {
            let intact = roce::parse(frame, datagram.bytes).map(|(_, message)| message);
            // A damaged one is shown so that it is counted.
            if let Some(bytes) = intact.or_else(|| damaged_message(datagram.bytes)) {
                visit(Received { bytes, ..datagram });
            }
        }) || self.frames.receive_strays(now, |_| ())
    }
}

/// That of a frame with a wrong ICRC, if it fails our own checksum too.
#[cold]
fn damaged_message(datagram: &[u8]) -> Option<&[u8]> {
    let end = datagram.len().checked_sub(roce::CRC_LEN)?;
    let message = datagram.get(roce::MESSAGE_START - HEADERS_LEN..end)?;
    checksum::is_damaged(message).then_some(message)
}

impl Port for RocePort {
    /// As long as a plain packet with the same payload would be.
    fn mtu(&self) -> usize {
        IP_UDP_LEN + HEADER_LEN + roce::payload_for_mtu(self.frames.mtu())
    }

    fn interface_mtu(&self) -> usize {
        self.frames.interface_mtu()
    }

    fn capacity(&self) -> usize {
        self.frames.capacity()
    }

    fn sources(&self) -> &PollFds {
        self.frames.sources()
    }

    fn set_timestamps(&mut self, on: bool) {
        self.frames.set_timestamps(on);
    }

    fn take_round_trip(&mut self, found: Instant) -> Option<RoundTrip> {
        self.frames.take_round_trip(found)
    }

    fn check(&mut self) -> Result<(), Error> {
        self.frames.check()
    }
}
