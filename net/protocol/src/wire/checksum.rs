//! The checksum that every packet carries. `ebpf/bpf/checksum.h` is its twin in C.
//!
//! It is Σ kᵢ·wᵢ mod 2⁶⁴ over the packet's 32-bit words and its length, with distinct odd kᵢ of 32
//! bits. So it changes with any damage to one word and with any two flipped bits, and other damage
//! passes about 1 time in 2³¹. A CRC would promise a little more, but BPF has no instruction for it.

use multiversion::multiversion;

use super::data::{HEADER_LEN, KIND_OFFSET, Kind};
use super::{MAGIC, MAX_DATAGRAM, PAYLOAD_UNIT, SHORT_PACKET, VERSION};
use crate::CallHash;

/// Where it is in a packet.
pub const FIELD: std::ops::Range<usize> = 8..16;

/// The kᵢ of each pair of words, the first in the low half. The checksum's own are zero.
pub static MULTIPLIERS: &[u64; MAX_DATAGRAM / 8] = &ALIGNED.0;

#[repr(align(64))]
struct Aligned([u64; MAX_DATAGRAM / 8]);
static ALIGNED: Aligned = Aligned(multipliers());

const fn multipliers<const N: usize>() -> [u64; N] {
    let (mut table, mut i) = ([0; N], 0);
    while i < N {
        if i != FIELD.start / 8 {
            table[i] = CallHash(0).with(i as u64).0 | 1 << 32 | 1;
        }
        i += 1;
    }
    table
}

/// The k of the bytes that follow the first [`HEADER_LEN`].
pub const LENGTH_MULTIPLIER: u64 = 0x7fb5_d329;

/// That of the packet which is `head` followed by `rest`.
///
/// A probe's padding is left out. Nobody reads it, and a batch of probes that arrives in one piece
/// must be echoed so, for its sender to learn of that.
#[inline(always)]
pub fn of(head: &[u8; HEADER_LEN], rest: &[u8]) -> u64 {
    let sum = weighted_sum(head, &const { multipliers::<{ HEADER_LEN / 8 }>() });
    if rest.is_empty() || is_padded(head) {
        return sum;
    }
    sum.wrapping_add(LENGTH_MULTIPLIER * rest.len() as u64)
        .wrapping_add(any_weighted_sum(rest, &ALIGNED.0[HEADER_LEN / 8..]))
}

/// The same in one pass, for a packet that lies in one piece.
#[inline(always)]
fn of_whole(datagram: &[u8]) -> Option<u64> {
    let (head, rest) = datagram.split_first_chunk()?;
    Some(match is_padded(head) {
        true => of(head, rest),
        false => any_weighted_sum(datagram, &ALIGNED.0)
            .wrapping_add(LENGTH_MULTIPLIER * rest.len() as u64),
    })
}

#[inline(always)]
fn is_padded(head: &[u8; HEADER_LEN]) -> bool {
    head[KIND_OFFSET] == Kind::Probe as u8 || head[KIND_OFFSET] == Kind::Echo as u8
}

/// Writes the checksum of a packet that is otherwise complete.
///
/// # Panics
/// If it is shorter than a header.
#[inline(always)]
pub fn seal(datagram: &mut [u8]) {
    let (head, rest) = datagram.split_first_chunk_mut().expect("it has a header");
    let checksum = of(head, rest);
    head[FIELD].copy_from_slice(&checksum.to_le_bytes());
}

/// Whether it starts as our packets do, and has a length that one can have.
#[inline(always)]
pub fn is_framed(datagram: &[u8]) -> bool {
    datagram.starts_with(&[MAGIC, VERSION])
        && datagram.len() >= HEADER_LEN
        && datagram.len().is_multiple_of(PAYLOAD_UNIT)
}

/// Whether it is a packet of ours, as it was sent.
#[inline(always)]
pub fn is_intact(datagram: &[u8]) -> bool {
    is_framed(datagram) && of_whole(datagram).is_some_and(|it| datagram[FIELD] == it.to_le_bytes())
}

/// Whether it looks like a packet of ours, but fails its checksum.
pub fn is_damaged(datagram: &[u8]) -> bool {
    match datagram {
        [MAGIC, VERSION, ..] => is_framed(datagram) && !is_intact(datagram),
        [MAGIC, _, rest @ ..] => is_intact(&[&[MAGIC, VERSION], rest].concat()),
        _ => false,
    }
}

#[inline(always)]
fn weighted(pair: [u8; 8], k: u64) -> u64 {
    const LOW: u64 = u32::MAX as u64;
    let pair = u64::from_le_bytes(pair);
    ((pair & LOW) * (k & LOW)).wrapping_add((pair >> 32) * (k >> 32))
}

#[inline(always)]
fn weighted_sum(bytes: &[u8], multipliers: &[u64]) -> u64 {
    let pairs = bytes.as_chunks().0.iter().zip(multipliers);
    pairs.fold(0, |sum, (&pair, &k)| weighted(pair, k).wrapping_add(sum))
}

/// A small call's packet is done before a vector loop has been picked and summed up.
#[inline(always)]
fn any_weighted_sum(bytes: &[u8], multipliers: &[u64]) -> u64 {
    match bytes.len() <= SHORT_PACKET {
        true => weighted_sum(bytes, multipliers),
        false => long_weighted_sum(bytes, multipliers),
    }
}

#[multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn long_weighted_sum(bytes: &[u8], multipliers: &[u64]) -> u64 {
    weighted_sum(bytes, multipliers)
}
