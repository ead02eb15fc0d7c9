//! The limit of an engine fed from memory: a loop with only its checksums, additions and copies.
//!
//! It has no slots, and reads no address. It even adds floats in rank order straight from their
//! frames, which no engine could still have.

use std::time::Duration;

use multiversion::multiversion;
use wiresum_protocol::wire::data::{HEADER_LEN, Header, Kind};
use wiresum_protocol::wire::frame::{DatagramSum, HEADERS_LEN};

use crate::Error;
use crate::cores::{self, Timing};
use crate::feed::{self, Buffer, FRAME_LEN, Feed, Sink};
use crate::frames::Flows;
use crate::pattern::{Element, PAYLOAD, Pattern, RANKS};

#[repr(align(64))]
struct Sum([u8; PAYLOAD]);

pub(crate) fn packets_per_second(
    pattern: &Pattern,
    cpus: &[usize],
    span: Duration,
) -> Result<f64, Error> {
    cores::on_each(cpus, span, |_, stopwatch| {
        let (mut feed, mut sink) = (Feed::new(pattern, Default::default()), Sink::new());
        let (flows, mut sum) = (feed::flows().map(|flow| flow.reversed()), Sum([0; PAYLOAD]));
        let mut lap = stopwatch.start();
        let time = loop {
            feed.burst(|frames| {
                for frames in frames.as_chunks().0 {
                    reduce(pattern.element, frames, &mut sum, &flows, &mut sink);
                }
            });
            if let Some(time) = lap.end() {
                break time;
            }
        };
        let packets = feed.packets();
        sink.check(&feed, pattern)
            .map(|()| Timing { packets, time })
    })
}

#[inline]
fn reduce(
    element: Element,
    frames: &[Buffer; RANKS],
    Sum(sum): &mut Sum,
    flows: &Flows,
    sink: &mut Sink,
) {
    let (mut payloads, mut last) = ([&[][..]; RANKS], None);
    for (place, Buffer(frame)) in frames.iter().enumerate() {
        let datagram = &frame[HEADERS_LEN..];
        let Some((header, payload)) = Header::parse(datagram) else {
            return;
        };
        (payloads[header.rank.index() % RANKS], last) = (payload, Some(header));
        match (element, place) {
            (Element::F32, _) => {}
            (Element::I32, 0) => sum.copy_from_slice(payload),
            (Element::I32, _) => add(element, sum, payload),
        }
    }
    if element == Element::F32 {
        sum.copy_from_slice(payloads[0]);
        payloads[1..]
            .iter()
            .for_each(|payload| add(element, sum, payload));
    }
    let Some(last) = last else { return };
    let head = Header {
        kind: Kind::Sum,
        ..last
    }
    .seal(sum);
    let udp = DatagramSum::of_parts(&head, sum);
    for flow in flows {
        if let Some((headers, datagram)) = sink.next_buffer(FRAME_LEN).split_first_chunk_mut() {
            flow.write_headers(udp, headers);
            datagram[..HEADER_LEN].copy_from_slice(&head);
            datagram[HEADER_LEN..].copy_from_slice(sum);
        }
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn add(element: Element, sum: &mut [u8; PAYLOAD], payload: &[u8]) {
    let words = sum.as_chunks_mut().0.iter_mut().zip(payload.as_chunks().0);
    match element {
        Element::I32 => words.for_each(|(a, b)| *a = Element::I32.add(*a, *b)),
        Element::F32 => words.for_each(|(a, b)| *a = Element::F32.add(*a, *b)),
    }
}
