//! Ports that are only memory: they show an engine the same frames over and over, under new
//! numbers, and keep its latest replies.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use wiresum_protocol::wire::checksum::FIELD;
use wiresum_protocol::wire::data::{HEADER_LEN, Header, Kind};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::{BASIC_WINDOW, JobKey, Rank, Seq};

use crate::Error;
use crate::frames::{Flows, destination_rank};
use crate::pattern::{PAYLOAD, Pattern, RANKS};

pub(crate) const SWITCH: Station = Station {
    mac: [2, 0, 0, 0, 0, 254],
    address: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 254), 9471),
};
const FRAME_LEN: usize = HEADERS_LEN + HEADER_LEN + PAYLOAD;
/// Each rank has this many frames, as with a full window.
const PERIOD: u64 = BASIC_WINDOW as u64;
/// Sums in one burst, which then has 32 frames.
const BURST: u64 = 4;
const SEND_RING: usize = 256;

/// A buffer as a NIC would have it.
#[derive(Clone)]
#[repr(align(64))]
struct Buffer([u8; FRAME_LEN]);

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

/// The contributions of one job.
pub(crate) struct Feed {
    job: JobKey,
    /// By `seq` modulo [`PERIOD`], and then by rank.
    frames: Vec<Buffer>,
    next: u64,
    start: Instant,
}

impl Feed {
    pub(crate) fn new(job: JobKey) -> Feed {
        let flows = flows();
        let frame = |place: usize| {
            let (seq, rank) = (Seq((place / RANKS) as u64), place % RANKS);
            let mut bytes = [0; FRAME_LEN];
            flows[rank].write(&mut bytes, |datagram| {
                let (head, payload) = datagram.split_at_mut(HEADER_LEN);
                Pattern::of(rank).write(seq, payload);
                head.copy_from_slice(&header(job, rank, seq).seal(payload));
            });
            Buffer(bytes)
        };
        Feed {
            job,
            frames: (0..PERIOD as usize * RANKS).map(frame).collect(),
            next: 0,
            start: Instant::now(),
        }
    }

    /// Shows `visit` the next frames, and returns their number.
    #[inline]
    pub(crate) fn burst(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        let first = (self.next % PERIOD) as usize * RANKS;
        let frames = &mut self.frames[first..first + BURST as usize * RANKS];
        frames.iter().for_each(|Buffer(frame)| visit(frame));
        for (place, Buffer(frame)) in frames.iter_mut().enumerate() {
            let (rank, seq) = (place % RANKS, Seq(self.next + (place / RANKS) as u64));
            renumber(&mut frame[HEADERS_LEN..], header(self.job, rank, seq));
        }
        self.next += BURST;
        frames.len()
    }

    pub(crate) fn packets(&self) -> u64 {
        self.next * RANKS as u64
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }
}

fn header(job: JobKey, rank: usize, seq: Seq) -> Header {
    Header::new(Kind::Contribution, job, Rank(rank as u16), seq, 0)
}

/// Moves a packet on by a [`PERIOD`]. Our checksum is linear, so the payload need not be read. The
/// UDP checksum goes stale, and no engine reads it.
#[inline]
fn renumber(datagram: &mut [u8], old: Header) {
    let field = |head: &[u8]| u64::from_le_bytes(head[FIELD].try_into().expect("it has 8 bytes"));
    let seq = old.seq + PERIOD;
    let mut head = Header { seq, ..old }.seal(&[]);
    let of_payload = field(datagram).wrapping_sub(field(&old.seal(&[])));
    let checksum = field(&head).wrapping_add(of_payload);
    head[FIELD].copy_from_slice(&checksum.to_le_bytes());
    datagram[..HEADER_LEN].copy_from_slice(&head);
}

/// The number of the right sum that `frame` holds, or else `None`.
pub(crate) fn right_sum(frame: &[u8], total: &Pattern) -> Option<(Flow, Seq)> {
    let (flow, datagram) = Flow::parse(frame)?;
    let (header, sum) = Header::parse(datagram)?;
    let right = header.kind == Kind::Sum && total.matches(Seq(header.seq.0 % PERIOD), sum);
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
    pub(crate) fn check(&self, feed: &Feed) -> Result<(), Error> {
        let (flows, total) = (flows(), Pattern::total());
        let replies = self.ring.iter().filter_map(|Buffer(frame)| {
            let (flow, seq) = right_sum(frame, &total)?;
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
