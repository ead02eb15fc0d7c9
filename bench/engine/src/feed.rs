//! Ports that are only memory: they show an engine the same frames over and over, under new
//! numbers, and keep its latest replies.

use std::net::{Ipv4Addr, SocketAddrV4};

use wiresum_protocol::wire::checksum::MULTIPLIERS;
use wiresum_protocol::wire::data::{Header, Kind, SEQ_OFFSET};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::{CallHash, Channel, JobKey, Seq};

use crate::Error;
use crate::frames::{Flows, destination_rank};
use crate::pattern::{DATAGRAM, Pattern, RANKS, add_to_checksum};

pub(crate) const SWITCH: Station = Station {
    mac: [2, 0, 0, 0, 0, 254],
    address: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 254), 9471),
};
pub(crate) const FRAME_LEN: usize = HEADERS_LEN + DATAGRAM;
pub(crate) const WINDOW: u16 = 64;
/// Each rank has this many frames: about a window, but so that a slot gets other payloads each lap.
const PERIOD: u64 = 60;
/// Sums in one burst, which then has 32 frames.
const BURST: u64 = 4;
const SEND_RING: usize = 256;

/// A buffer as a NIC would have it.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Buffer(pub(crate) [u8; FRAME_LEN]);

pub(crate) fn flows() -> Flows {
    std::array::from_fn(|rank| Flow {
        vlan: Vlan::NONE,
        source: Station {
            mac: [2, 0, 0, 0, 0, rank as u8],
            address: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, rank as u8 + 1), 9471),
        },
        destination: SWITCH,
    })
}

/// The contributions of one channel.
pub(crate) struct Feed {
    /// By `seq` modulo [`PERIOD`]. The ranks of each sum come in another order, as on a network.
    frames: Vec<Buffer>,
    next: u64,
}

impl Feed {
    pub(crate) fn new(pattern: &Pattern, channel: (JobKey, Channel)) -> Feed {
        let (flows, mut frames) = (flows(), Vec::new());
        for seq in (0..PERIOD).map(Seq) {
            let mut ranks: [_; RANKS] = std::array::from_fn(|rank| rank);
            ranks.sort_by_key(|&rank| CallHash(seq.0).with(rank as u64).0);
            frames.extend(ranks.map(|rank| {
                let (header, mut bytes) = (pattern.header(channel, rank, seq), [0; FRAME_LEN]);
                flows[rank].write(&mut bytes, |it| pattern.of(rank, seq).write(header, it));
                Buffer(bytes)
            }));
        }
        Feed { frames, next: 0 }
    }

    /// Shows `visit` the next frames, which are all those of a few sums, and returns their number.
    #[inline]
    pub(crate) fn burst(&mut self, visit: impl FnOnce(&[Buffer])) -> usize {
        let first = (self.next % PERIOD) as usize * RANKS;
        let frames = &mut self.frames[first..first + BURST as usize * RANKS];
        visit(frames);
        for Buffer(frame) in frames.iter_mut() {
            renumber(&mut frame[HEADERS_LEN..]);
        }
        self.next += BURST;
        frames.len()
    }

    pub(crate) fn packets(&self) -> u64 {
        self.next * RANKS as u64
    }
}

/// Moves a packet on by a [`PERIOD`]. Our checksum is linear, so the payload need not be read. The
/// UDP checksum goes stale, and no engine reads it.
#[inline]
fn renumber(datagram: &mut [u8]) {
    let low = datagram[SEQ_OFFSET..]
        .first_chunk_mut()
        .expect("it has a header");
    *low = (u32::from_le_bytes(*low) + PERIOD as u32).to_le_bytes();
    add_to_checksum(
        datagram,
        PERIOD * u64::from(MULTIPLIERS[SEQ_OFFSET / 8] as u32),
    );
}

/// The number of the right sum that `frame` holds, or else `None`.
pub(crate) fn right_sum(frame: &[u8], pattern: &Pattern) -> Option<(Flow, Seq)> {
    let (flow, datagram) = Flow::parse(frame)?;
    let (header, sum) = Header::parse(datagram)?;
    let right = header.kind == Kind::Sum && sum == pattern.sum(Seq(header.seq.0 % PERIOD)).bytes;
    right.then_some((flow, header.seq))
}

/// A send ring that nothing reads while the clock runs.
pub(crate) struct Sink {
    ring: Vec<Buffer>,
    /// Frames of a sum's length.
    count: u64,
}

impl Sink {
    pub(crate) fn new() -> Sink {
        Sink {
            ring: vec![Buffer([0; FRAME_LEN]); SEND_RING],
            count: 0,
        }
    }

    /// # Panics
    /// If the frame is longer than a sum's.
    #[inline]
    pub(crate) fn next_buffer(&mut self, len: usize) -> &mut [u8] {
        let place = self.count as usize % SEND_RING;
        self.count += u64::from(len == FRAME_LEN);
        &mut self.ring[place].0[..len]
    }

    /// Checks that each packet had a reply, and that the ring holds the last sums for every rank.
    pub(crate) fn check(&self, feed: &Feed, pattern: &Pattern) -> Result<(), Error> {
        let flows = flows();
        let replies = self.ring.iter().filter_map(|Buffer(frame)| {
            let (flow, seq) = right_sum(frame, pattern)?;
            Some((seq.0, destination_rank(&flows, &flow)?))
        });
        let mut replies: Vec<_> = replies.collect();
        replies.sort_unstable();
        let last = feed.next.saturating_sub((SEND_RING / RANKS) as u64)..feed.next;
        let expected = last.flat_map(|seq| (0..RANKS).map(move |rank| (seq, rank)));
        match self.count == feed.packets() && replies.into_iter().eq(expected) {
            true => Ok(()),
            false => Err(Error::WrongResult(format!(
                "{} packets from memory got {} replies, or the last sums are wrong",
                feed.packets(),
                self.count
            ))),
        }
    }
}
