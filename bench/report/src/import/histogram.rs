//! One of our compressed HdrHistograms, in nanoseconds.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::Deserializer;

/// The bounds and the precision that `bench allreduce` records with: a day, to three digits.
const LONGEST_NS: u64 = 86_400_000_000_000;
const DIGITS: u8 = 3;

const COMPRESSED_COOKIE: [u8; 4] = [0x1c, 0x84, 0x93, 0x14];
const COOKIE: [u8; 4] = [0x1c, 0x84, 0x93, 0x13];
const HEADER_BYTES: usize = 40;
/// Of a count. A repeat has far fewer than 2³⁴ calls, and sums of such counts cannot overflow.
const COUNT_BYTES: usize = 5;
/// More than a count for each of the 38,912 buckets.
const MOST_BYTES: u64 = 256 << 10;

const DAMAGED: &str = "the histogram is damaged or cut short";

pub(super) fn empty() -> Histogram<u64> {
    Histogram::new_with_max(LONGEST_NS, DIGITS).expect("the bounds are valid")
}

/// The library allocates whatever a header asks for, and stops before the checksum. So the
/// histogram is inflated and checked here first.
pub(super) fn decode(text: &str) -> Result<Histogram<u64>, &'static str> {
    let compressed = STANDARD.decode(text).map_err(|_| DAMAGED)?;
    let stream = compressed.strip_prefix(&COMPRESSED_COOKIE);
    let (length, stream) = stream.and_then(<[u8]>::split_first_chunk).ok_or(DAMAGED)?;
    let mut plain = Vec::new();
    let mut inflater = ZlibDecoder::new(stream).take(MOST_BYTES);
    inflater.read_to_end(&mut plain).map_err(|_| DAMAGED)?;
    let (header, counts) = plain.split_at_checked(HEADER_BYTES).ok_or(DAMAGED)?;
    let field = |at: usize, bytes: usize| {
        let bytes = header[at..at + bytes].iter();
        bytes.fold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    let goes_on = |bytes: &[u8]| bytes.iter().all(|byte| byte & 0x80 != 0);
    if u32::from_be_bytes(*length) as usize != stream.len()
        || !header.starts_with(&COOKIE)
        || field(4, 4) != counts.len() as u64
        || counts.windows(COUNT_BYTES).any(goes_on)
    {
        return Err(DAMAGED);
    }
    let (digits, lowest, highest) = (field(12, 4), field(16, 8), field(24, 8));
    if digits != u64::from(DIGITS) || lowest != 1 || highest > LONGEST_NS {
        return Err("the histogram has another range or precision than `bench allreduce` writes");
    }
    let histogram = Deserializer::new().deserialize(&mut &plain[..]);
    histogram.map_err(|_| DAMAGED)
}

pub(super) fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds.max(1) as f64 / 1e3
}

/// At most some 300 points: the fastest call, and one whenever the slower calls are a tenth fewer.
pub(super) fn cdf(histogram: &Histogram<u64>) -> Vec<(f64, f64)> {
    let calls = histogram.len();
    let (mut points, mut slower, mut next) = (Vec::new(), calls, calls);
    for step in histogram.iter_recorded() {
        slower -= step.count_at_value();
        if slower <= next {
            let share = (calls - slower) as f64 / calls as f64;
            points.push((microseconds(step.value_iterated_to()), share));
            next = slower - slower / 10;
        }
    }
    points
}
