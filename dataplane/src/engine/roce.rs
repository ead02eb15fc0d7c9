//! What an engine that moves whole frames needs to speak RoCEv2.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use wiresum_netio::FrameSender;
use wiresum_protocol::wire::roce::{self, Connection, UDP_PORT};
use wiresum_protocol::wire::{MAX_PAYLOAD, payload_for_mtu};
use wiresum_protocol::{NextHop, Peer, Protocol};

use crate::Config;

/// The switch's end of every connection, shared by its threads.
#[derive(Clone)]
pub struct QueuePairs {
    /// The next sequence number to each peer, by a 16-bit digest of it. Two peers that share one
    /// see gaps, as after a loss, which an unreliable connection allows.
    sequences: Arc<[AtomicU32]>,
    damaged: Arc<AtomicU64>,
}

impl QueuePairs {
    /// `None` for another protocol. Frames that fail their checks are counted in `damaged`.
    pub fn of(config: &Config, damaged: &Arc<AtomicU64>) -> Option<QueuePairs> {
        (config.protocol == Protocol::Roce).then(|| QueuePairs {
            sequences: (0..=u16::MAX).map(|_| AtomicU32::new(0)).collect(),
            damaged: Arc::clone(damaged),
        })
    }

    /// The sender's queue pair and the native datagram of a frame that came to RoCE's port.
    pub fn receive<'a>(&self, frame: &[u8], datagram: &'a [u8]) -> Option<(u32, &'a [u8])> {
        let parsed = roce::parse(frame, datagram);
        if parsed.is_none() {
            self.damaged.fetch_add(1, Ordering::Relaxed);
        }
        parsed
    }

    #[inline]
    pub fn send(
        &self,
        to: Peer,
        next_hop: NextHop,
        queue_pair: u32,
        [head, payload]: [&[u8]; 2],
        sender: &mut impl FrameSender,
    ) {
        let len = head.len() + payload.len();
        let host =
            (to.remote.ip().to_bits() ^ queue_pair >> 16 << 24).wrapping_mul(0x9e37_79b9) >> 16;
        let sequence = &self.sequences[usize::from((queue_pair ^ host) as u16)];
        let sequence = sequence.fetch_add(1, Ordering::Relaxed);
        let connection = Connection::new(to.flow(next_hop, UDP_PORT), queue_pair);
        sender.send_on(
            next_hop.port,
            next_hop.vlan,
            roce::frame_len(len),
            |frame| {
                connection.write(sequence, len, frame, |message| {
                    message[..head.len()].copy_from_slice(head);
                    message[head.len()..].copy_from_slice(payload);
                });
            },
        );
    }
}

/// The largest payload that `protocol` fits into frames on a link of `mtu` bytes.
pub fn max_payload(protocol: Protocol, mtu: usize) -> u16 {
    match protocol {
        Protocol::Roce => roce::payload_for_mtu(mtu) as u16,
        _ => payload_for_mtu(mtu).min(MAX_PAYLOAD) as u16,
    }
}
