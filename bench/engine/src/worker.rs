//! A worker with no ports: a real rank's call on a long vector, whose frames come straight back.

use std::time::{Duration, Instant};

use wiresum_netio::{CallMemory, lend};
use wiresum_protocol::client::{JoinRequest, Membership, Native, Outbox, Session};
use wiresum_protocol::encoding::{Call, Collective, Offload, Op};
use wiresum_protocol::wire::checksum::MULTIPLIERS;
use wiresum_protocol::wire::data::{HEADER_LEN, KIND_OFFSET, Kind};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN};
use wiresum_protocol::{JobIdentity, JobParams, Nonce, Rank};

use crate::Error;
use crate::feed::{self, Buffer, FRAME_LEN, WINDOW};
use crate::pattern::{Element, PAYLOAD, add_to_checksum};

/// Far more than any cache holds, in whole packets.
const VECTOR_BYTES: usize = (128 << 20) / PAYLOAD * PAYLOAD;
const ROUNDS: u8 = 5;

/// The bytes a second at which the worker moves the vector, and at which `memcpy` copies it.
pub(crate) fn bytes_per_second(element: Element) -> Result<[f64; 2], Error> {
    let (mut vector, mut copy) = (vec![1; VECTOR_BYTES], vec![1; VECTOR_BYTES]);
    let (mut session, mut ring) = (Session::<Native>::new(&membership()), Ring::new());
    let call = Call {
        collective: Collective::AllReduce(Op::Sum),
        element: element.wire_type(),
        len: VECTOR_BYTES / 4,
    };
    let (origin, mut times) = (Instant::now(), [Vec::new(), Vec::new()]);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        lend(CallMemory::InPlace(&mut vector), |memory| {
            let id = session.calls.start_lent(call, memory);
            while !session.calls.take(id, &mut [])? {
                let now = origin.elapsed();
                ring.answer(|frame| {
                    _ = Flow::receive(frame).map(|(_, it)| session.handle(now, it))
                });
                session.poll(now, &mut ring);
            }
            Ok::<_, Error>(())
        })?;
        let between = Instant::now();
        std::hint::black_box(&mut copy).copy_from_slice(&vector);
        times[0].push(between - start);
        times[1].push(between.elapsed());
    }
    let is_right = |packet: &[u8]| packet[0] == 1 + ROUNDS && packet[1..].iter().all(|&it| it == 1);
    if !copy.chunks(PAYLOAD).all(is_right) {
        return Err(Error::WrongResult("the worker's vector".to_owned()));
    }
    let median = |mut times: Vec<Duration>| *times.select_nth_unstable(usize::from(ROUNDS / 2)).1;
    Ok(times.map(|times| VECTOR_BYTES as f64 / median(times).as_secs_f64()))
}

fn membership() -> Membership {
    let request = JoinRequest {
        identity: JobIdentity::named("worker"),
        rank: Rank(0),
        offer: JobParams {
            ranks: 1,
            channels: 1,
            window: WINDOW,
            payload: PAYLOAD as u16,
        },
        mtu: 1500,
        timeout: Duration::from_secs(20),
        nonce: Nonce(1),
        key: None,
    };
    Membership {
        offload: Offload::All,
        ..Membership::without_lease(&request, Duration::from_micros(10))
    }
}

/// The frames that have been sent, with all their headers and checksums, and not yet answered.
struct Ring {
    flow: Flow,
    frames: Vec<Buffer>,
    sent: usize,
}

impl Ring {
    fn new() -> Ring {
        Ring {
            flow: feed::flows()[0],
            frames: vec![Buffer([0; FRAME_LEN]); WINDOW.into()],
            sent: 0,
        }
    }

    /// Makes each frame a sum, whose first byte is 1 more, so that the vector shows it.
    #[inline]
    fn answer(&mut self, mut visit: impl FnMut(&[u8])) {
        let weight = |at: usize| u64::from(MULTIPLIERS[at / 8] as u32) << (8 * (at % 4));
        for Buffer(frame) in &mut self.frames[..std::mem::take(&mut self.sent)] {
            let datagram = &mut frame[HEADERS_LEN..];
            datagram[KIND_OFFSET] = Kind::Sum as u8;
            datagram[HEADER_LEN] += 1;
            let kinds_apart = Kind::Sum as u64 - Kind::Contribution as u64;
            add_to_checksum(
                datagram,
                kinds_apart * weight(KIND_OFFSET) + weight(HEADER_LEN),
            );
            visit(frame);
        }
    }
}

impl Outbox for Ring {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        if let Some(Buffer(frame)) = self.frames.get_mut(self.sent) {
            self.flow.write(&mut frame[..HEADERS_LEN + len], fill);
            self.sent += 1;
        }
    }
}
