//! Every reduction gives the same bits in BPF as on the CPU, above all at the floats' edges.

use fastrand::Rng;
use wiresum_ebpf::MAX_PAYLOAD;
use wiresum_protocol::encoding::{Reduction, Type};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobId, JobKey, JobParams, Rank, Seq, Token};

use crate::both::Implementations;

/// The bits of the exponent and the mantissa. Integers get the same patterns, which have their
/// edges too.
fn fields(element: Type) -> (u32, u32) {
    match (element, element.width()) {
        (Type::BF16, _) => (8, 7),
        (_, 1) => (4, 3),
        (_, 2) => (5, 10),
        (_, 4) => (8, 23),
        _ => (11, 52),
    }
}

/// A number to combine with `other`: often a zero, a subnormal, an infinity or a NaN, or so near
/// to `other` that a sum cancels or ties, or so far that a product leaves the range.
fn number(element: Type, other: u64, rng: &mut Rng) -> u64 {
    let (exponent_bits, mantissa_bits) = fields(element);
    let (top, ones) = ((1 << exponent_bits) - 1, (1 << mantissa_bits) - 1);
    let (its, bias) = ((other >> mantissa_bits & top as u64) as i64, top / 2);
    let near = rng.i64(-3..=3) + [0, 0, 1, -1][rng.usize(..4)] * i64::from(mantissa_bits);
    let exponent = match rng.u8(..16) {
        0 => top,
        1..3 => 0,
        3 => top - 1,
        4..6 => its,
        6..10 => its + near,
        10 => bias - its + near,
        11 => top + bias - its + near,
        12..14 => bias + near,
        _ => rng.i64(0..top),
    };
    let mantissa = match rng.u8(..10) {
        0..2 => 0,
        2 => ones,
        3 => 1 << rng.u32(..mantissa_bits),
        4..6 => other.wrapping_add_signed(rng.i64(-2..=2) << rng.u32(..mantissa_bits)),
        6 => rng.u64(..) << rng.u32(..mantissa_bits),
        _ => rng.u64(..),
    };
    (u64::from(rng.bool()) << exponent_bits | exponent.clamp(0, top) as u64) << mantissa_bits
        | mantissa & ones
}

#[test]
fn every_reduction_gives_the_same_bits_in_xdp_as_on_the_cpu() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let (mut both, mut rng) = (Implementations::new(), Rng::with_seed(1));
    for (ranks, rounds) in [(1, 2), (2, 400), (3, 100), (8, 10), (64, 1)] {
        let (id, token) = (JobId(ranks), Token(rng.u64(..)));
        let (window, payload) = (1, MAX_PAYLOAD as u16);
        let params = JobParams {
            ranks,
            channels: 1,
            window,
            payload,
        };
        let job = both.install(JobKey { id, token }, params, None).key;
        let rounds = |it: Reduction| vec![it; if it.element().is_float() { rounds } else { 2 }];
        for (seq, reduction) in (0..).zip(Reduction::all().flat_map(rounds)) {
            let (element, width) = (reduction.element(), reduction.element().width());
            let len = 8 * rng.usize(1..=MAX_PAYLOAD / 8);
            let mut numbers = Vec::from_iter((0..len / width).map(|_| rng.u64(..)));
            let mut packets = Vec::from_iter((0..ranks).map(|rank| {
                numbers
                    .iter_mut()
                    .for_each(|it| *it = number(element, *it, &mut rng));
                let bytes = numbers
                    .iter()
                    .flat_map(|it| it.to_le_bytes().into_iter().take(width));
                let header = Header::new(Kind::Contribution, job, Rank(rank), Seq(seq), 0);
                (
                    rank,
                    Header {
                        reduction,
                        ..header
                    }
                    .with_payload(&Vec::from_iter(bytes)),
                )
            }));
            rng.shuffle(&mut packets);
            let sums = packets
                .iter()
                .filter_map(|(rank, packet)| both.feed(*rank, packet));
            assert_eq!(Vec::from_iter(sums.map(|(_, sum)| sum.len())), [len]);
        }
    }
}
