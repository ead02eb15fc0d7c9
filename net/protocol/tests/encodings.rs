//! Every collective, type and operation at the edges of its range, through sessions and slots.

mod common;

use common::{params, peer, running_job};
use half::{bf16, f16};
use wiresum_protocol::Time;
use wiresum_protocol::client::{Native, Session};
use wiresum_protocol::encoding::{BLOCK_LEN, Call, Collective, Element, Offload, Op, Type};
use wiresum_protocol::wire::data::HEADER_LEN;
use zerocopy::IntoBytes;

/// What a rank got from a call, and the payload bytes that it sent and received for it.
struct Outcome<T> {
    result: Vec<T>,
    traffic: [usize; 2],
}

/// Makes one call with an input for each rank. Packets reach the switch from the last rank first.
fn run<T: Element>(collective: Collective, inputs: &[Vec<T>], offload: Offload) -> Vec<Outcome<T>> {
    let (element, len, ranks) = (T::TYPE, inputs[0].len(), inputs.len());
    let call = Call {
        collective,
        element,
        len,
    };
    call.check(ranks).unwrap();
    let (mut aggregator, mut members) = running_job(params(ranks as u16));
    members.iter_mut().for_each(|it| it.offload = offload);
    let mut sessions: Vec<_> = members.iter().map(Session::<Native>::new).collect();
    let starts = sessions.iter_mut().zip(inputs);
    let ids: Vec<_> = starts
        .map(|(s, input)| s.calls.start(call, input.as_bytes()))
        .collect();
    let mut traffic = vec![[0; 2]; ranks];
    while !sessions[0].calls.is_settled(ids[0]) {
        let mut replies = Vec::new();
        for (session, [sent, _]) in sessions.iter_mut().zip(&mut traffic).rev() {
            let mut datagrams = Vec::new();
            session.poll(Time::ZERO, &mut datagrams);
            for datagram in datagrams {
                *sent += datagram.len() - HEADER_LEN;
                aggregator.handle(peer(0), &datagram, &mut replies);
            }
        }
        assert!(!replies.is_empty(), "{call} is stuck");
        for (to, reply) in replies {
            let rank = usize::from(to.remote.port());
            traffic[rank][1] += reply.len() - HEADER_LEN;
            sessions[rank].handle(Time::ZERO, &reply);
        }
    }
    let take = |rank: usize| {
        let mut result = vec![T::new_zeroed(); call.share(rank, ranks).len()];
        assert_eq!(
            sessions[rank].calls.take(ids[rank], result.as_mut_bytes()),
            Ok(true)
        );
        Outcome {
            result,
            traffic: traffic[rank],
        }
    };
    (0..ranks).map(take).collect()
}

const OFFLOADS: [Offload; 3] = [Offload::All, Offload::Unordered, Offload::WordSums];

/// The result that all ranks get, whatever the switch does itself.
fn call<T: Element>(collective: Collective, inputs: &[Vec<T>]) -> Vec<T> {
    let outcomes = OFFLOADS.iter().flat_map(|&it| run(collective, inputs, it));
    let mut results = Vec::from_iter(outcomes.map(|it| it.result));
    assert!(
        results
            .iter()
            .all(|r| r.as_bytes() == results[0].as_bytes())
    );
    results.remove(0)
}

/// Reduces one number from each rank, repeated across several packets.
fn reduce<T: Element>(op: Op, column: &[T]) -> T {
    let inputs: Vec<_> = column.iter().map(|&x| vec![x; 35]).collect();
    let result = call(Collective::AllReduce(op), &inputs);
    assert!(result.iter().all(|x| x.as_bytes() == result[0].as_bytes()));
    result[0]
}

macro_rules! integer_tests {
    ($($name:ident: $int:ty,)*) => {$(
        #[test]
        fn $name() {
            let edges: [$int; 6] = [0, 1, 6, !0, <$int>::MIN, <$int>::MAX];
            for (a, b, c) in (0..216).map(|n| (edges[n % 6], edges[n / 6 % 6], edges[n / 36])) {
                let truths = [a, b, c].iter().filter(|&&x| x != 0).count();
                let expected = [
                    (Op::Sum, a.wrapping_add(b).wrapping_add(c)),
                    (Op::Product, a.wrapping_mul(b).wrapping_mul(c)),
                    (Op::Min, a.min(b).min(c)),
                    (Op::Max, a.max(b).max(c)),
                    (Op::BitAnd, a & b & c),
                    (Op::BitOr, a | b | c),
                    (Op::BitXor, a ^ b ^ c),
                    (Op::LogicalAnd, (truths == 3).into()),
                    (Op::LogicalOr, (truths > 0).into()),
                    (Op::LogicalXor, (truths % 2 == 1).into()),
                ];
                for (op, expected) in expected {
                    assert_eq!(reduce(op, &[a, b, c]), expected, "{op:?} of {a}, {b}, {c}");
                }
            }
            for x in edges {
                assert_eq!(reduce(Op::Sum, &[x; 64]), x.wrapping_mul(64));
                assert_eq!(reduce(Op::LogicalOr, &[x]), <$int>::from(x != 0));
            }
        }
    )*};
}

integer_tests! {
    i8_operations_wrap: i8,
    u8_operations_wrap: u8,
    i16_operations_wrap: i16,
    u16_operations_wrap: u16,
    i32_operations_wrap: i32,
    u32_operations_wrap: u32,
    i64_operations_wrap: i64,
    u64_operations_wrap: u64,
}

macro_rules! float_tests {
    ($($name:ident: $float:ident,)*) => {$(
        #[test]
        fn $name() {
            let (nan, inf, max) = ($float::NAN, $float::INFINITY, $float::MAX);
            let odd_nan = -$float::from_bits(inf.to_bits() + 1);
            let tiny = $float::from_bits(1);
            let cases: [(Op, &[$float], $float); 23] = [
                (Op::Sum, &[1e30, -1e30, 1.0], 1.0),
                (Op::Sum, &[1.0, 1e30, -1e30], 0.0),
                (Op::Sum, &[max, max, -max], inf),
                (Op::Sum, &[inf, -inf], nan),
                (Op::Sum, &[odd_nan, 1.0], nan),
                (Op::Sum, &[-0.0, -0.0], -0.0),
                (Op::Sum, &[-0.0, 0.0], 0.0),
                (Op::Sum, &[tiny, tiny, tiny], $float::from_bits(3)),
                (Op::Product, &[1.5, -2.0, 4.0], -12.0),
                (Op::Product, &[max, -2.0], -inf),
                (Op::Product, &[inf, 0.0], nan),
                (Op::Product, &[-tiny, 0.25], -0.0),
                (Op::Product, &[tiny, 2.0], $float::from_bits(2)),
                (Op::Min, &[0.0, -0.0, 0.0], -0.0),
                (Op::Min, &[inf, -max, -inf], -inf),
                (Op::Min, &[0.0, -tiny], -tiny),
                (Op::Min, &[1.0, odd_nan, -inf], nan),
                (Op::Min, &[nan, 1.0], nan),
                (Op::Max, &[-0.0, 0.0, -0.0], 0.0),
                (Op::Max, &[-inf, inf, max], inf),
                (Op::Max, &[0.0, tiny], tiny),
                (Op::Max, &[1.0, odd_nan, inf], nan),
                (Op::Max, &[odd_nan, 1.0], nan),
            ];
            for (op, column, expected) in cases {
                assert_eq!(reduce(op, column).to_bits(), expected.to_bits(), "{op:?} of {column:?}");
            }
        }
    )*};
}

float_tests! {
    f32_operations_go_in_rank_order_with_one_nan_and_signed_zeros: f32,
    f64_operations_go_in_rank_order_with_one_nan_and_signed_zeros: f64,
}

macro_rules! half_tests {
    ($($name:ident: $half:ident,)*) => {$(
        #[test]
        fn $name() {
            let (one, max, inf) = ($half::ONE, $half::MAX, $half::INFINITY);
            let (nan, zero, tiny) = ($half::NAN, $half::ZERO, $half::from_bits(1));
            let odd_nan = -$half::from_bits(inf.to_bits() + 1);
            let [crumb, next] = [0.5, 2.0].map(|it| $half::from_f32(it * $half::EPSILON.to_f32()));
            let cases: [(Op, &[$half], $half); 13] = [
                // Rounding at each step would lose every one of these.
                (Op::Sum, &[one, crumb, crumb, crumb, crumb], one + next),
                (Op::Sum, &[one, crumb], one),
                (Op::Sum, &[max, max], inf),
                (Op::Sum, &[inf, -inf], nan),
                (Op::Sum, &[-zero, -zero], -zero),
                (Op::Sum, &[tiny, tiny, tiny], $half::from_bits(3)),
                (Op::Sum, &[odd_nan], odd_nan),
                (Op::Product, &[-tiny, crumb], -zero),
                (Op::Product, &[odd_nan, one], nan),
                (Op::Min, &[zero, -zero], -zero),
                (Op::Min, &[one, odd_nan], nan),
                (Op::Max, &[-max, -tiny, -inf], -tiny),
                (Op::Max, &[odd_nan, inf], nan),
            ];
            for (op, column, expected) in cases {
                assert_eq!(reduce(op, column).to_bits(), expected.to_bits(), "{op:?} of {column:?}");
            }
        }
    )*};
}

half_tests! {
    f16_is_combined_in_f32_and_rounded_once: f16,
    bf16_is_combined_in_f32_and_rounded_once: bf16,
}

#[test]
fn reduce_and_reduce_scatter_give_their_ranks_parts_of_the_allreduce_at_every_length() {
    fn check<T: Element>(number: impl Fn(f32) -> T) {
        let mut rng = fastrand::Rng::with_seed(1);
        for (part, offload) in (0..40).flat_map(|part| OFFLOADS.map(|it| (part, it))) {
            let mut input = || Vec::from_iter((0..3 * part).map(|_| number(100.0 * rng.f32())));
            let inputs = [input(), input(), input()];
            let whole = call(Collective::AllReduce(Op::Sum), &inputs);
            let results = |collective| {
                let outcomes = run(collective, &inputs, offload).into_iter();
                Vec::from_iter(outcomes.map(|it| it.result.as_bytes().to_vec()))
            };
            let parts = [0, 1, 2].map(|rank| whole[rank * part..][..part].as_bytes());
            assert_eq!(results(Collective::ReduceScatter(Op::Sum)), parts);
            let reduce = Collective::Reduce {
                op: Op::Sum,
                root: 1,
            };
            assert_eq!(results(reduce), [&[], whole.as_bytes(), &[]]);
        }
    }
    check(|x| x as u8);
    check(|x| x as i64);
    check(bf16::from_f32);
    check(f64::from);
}

#[test]
#[rustfmt::skip]
fn each_collective_moves_only_the_bytes_that_it_needs() {
    const PART: usize = 640;
    const ALL: usize = 3 * PART;
    let (op, root) = (Op::Sum, 1);
    let cases = [
        (Collective::AllReduce(op), Offload::All, ALL, [[ALL, ALL]; 3]),
        (Collective::Reduce { op, root }, Offload::All, ALL, [[ALL, 0], [ALL, ALL], [ALL, 0]]),
        (Collective::ReduceScatter(op), Offload::All, ALL, [[ALL, PART]; 3]),
        (Collective::Broadcast { root }, Offload::All, ALL, [[0, ALL], [ALL, ALL], [0, ALL]]),
        (Collective::AllGather, Offload::All, PART, [[PART, ALL]; 3]),
        // Behind leaves a rank receives every rank's elements, of those that it gets.
        (Collective::AllReduce(Op::Max), Offload::Unordered, ALL, [[ALL, ALL]; 3]),
        (Collective::AllReduce(op), Offload::Unordered, ALL, [[ALL, 3 * ALL]; 3]),
        (Collective::Reduce { op, root }, Offload::Unordered, ALL, [[ALL, 0], [ALL, 3 * ALL], [ALL, 0]]),
        (Collective::ReduceScatter(op), Offload::Unordered, ALL, [[ALL, ALL]; 3]),
    ];
    for (collective, offload, bytes, expected) in cases {
        let outcomes = run(collective, &vec![vec![f16::ONE; bytes / 2]; 3], offload);
        assert_eq!(Vec::from_iter(outcomes.iter().map(|it| it.traffic)), expected, "{collective:?}");
    }
}

#[test]
fn broadcast_and_allgather_keep_every_bit_at_every_length() {
    for len in 0..70 {
        let input = |rank: u8| (0..len).map(|i: u8| !(i + 70 * rank)).collect();
        let inputs: [Vec<u8>; 3] = [0, 1, 2].map(input);
        assert_eq!(call(Collective::Broadcast { root: 1 }, &inputs), inputs[1]);
        assert_eq!(call(Collective::AllGather, &inputs), inputs.concat());
    }
    let odd = vec![-0.0, f32::from_bits(0xff80_0001)];
    let copy = call(
        Collective::Broadcast { root: 0 },
        &[odd.clone(), vec![1.0; 2]],
    );
    assert_eq!(copy.as_bytes(), odd.as_bytes());
}

#[test]
fn a_call_that_makes_no_sense_is_refused_with_the_value() {
    let cases = [
        (
            Collective::AllReduce(Op::BitOr),
            Type::F32,
            "BitOr is for integers, not f32",
        ),
        (Collective::AllReduce(Op::LogicalAnd), Type::F64, "not f64"),
        (Collective::BlockSum, Type::I32, "sums of i32 are exact"),
        (Collective::BlockSum, Type::F16, "is for f32 and f64"),
        (
            Collective::ReduceScatter(Op::Sum),
            Type::U8,
            "1 elements cannot be scattered evenly over 4",
        ),
        (
            Collective::Reduce {
                op: Op::Sum,
                root: 4,
            },
            Type::U8,
            "the root is rank 4",
        ),
        (
            Collective::Broadcast { root: 4 },
            Type::U8,
            "rank 4, but the world size is 4",
        ),
    ];
    for (collective, element, words) in cases {
        let len = 1;
        let reason = Call {
            collective,
            element,
            len,
        }
        .check(4)
        .unwrap_err();
        assert!(reason.to_string().contains(words), "{reason}");
    }
}

/// The largest error of a block-scaled sum, as a share of the documented bound.
fn share_of_bound(inputs: &[Vec<f64>]) -> f64 {
    let (result, ranks) = (call(Collective::BlockSum, inputs), inputs.len());
    let share = |index: usize| {
        let block = |input| {
            <[f64]>::chunks(input, BLOCK_LEN)
                .nth(index / BLOCK_LEN)
                .unwrap()
        };
        let magnitudes = inputs
            .iter()
            .flat_map(|input| block(input))
            .map(|x| x.abs());
        let largest = magnitudes.fold(f64::MIN_POSITIVE, f64::max);
        let exact: f64 = inputs.iter().map(|input| input[index]).sum();
        let bound = ranks as f64 / f64::from(i32::MAX / ranks as i32);
        (result[index] - exact).abs() / largest / bound
    };
    (0..result.len()).map(share).max_by(f64::total_cmp).unwrap()
}

#[test]
fn block_scaled_sums_stay_within_the_bound_of_their_own_block() {
    let mut rng = fastrand::Rng::with_seed(1);
    let scales = [1e-315, 1e-300, 1e300, 1.0];
    for ranks in [1, 2, 3, 8, 64] {
        let mut number = |index: usize| (rng.f64() - 0.5) * scales[index / BLOCK_LEN];
        let mut input = |_| (0..3 * BLOCK_LEN + 9).map(&mut number).collect();
        let inputs: Vec<Vec<f64>> = (0..ranks).map(&mut input).collect();
        assert!(share_of_bound(&inputs) <= 1.0, "{ranks} ranks");
    }
}

#[test]
fn the_bound_is_tight_and_the_largest_mantissas_do_not_wrap() {
    for ranks in [1, 2, 7, 64] {
        // All ranks round the second number the same way, by almost half a step.
        let almost_half_a_step = 0.999 / f64::from(i32::MAX / ranks);
        let worst = share_of_bound(&vec![vec![1.0, almost_half_a_step]; ranks as usize]);
        assert!(
            (0.99..=1.000_001).contains(&worst),
            "{ranks} ranks: {worst}"
        );
        let largest = vec![2f64.next_down(), -2f64.next_down()];
        assert!(share_of_bound(&vec![largest; ranks as usize]) <= 1.0);
    }
}

#[test]
fn block_scaling_keeps_zeros_and_f32_subnormals() {
    let tiny = f32::from_bits(1);
    let inputs = [vec![tiny, 0.0, -tiny], vec![tiny, 0.0, 0.0]];
    assert_eq!(
        call(Collective::BlockSum, &inputs),
        [2.0 * tiny, 0.0, -tiny]
    );
    assert_eq!(
        call(Collective::BlockSum, &[vec![0f64; 300], vec![-0.0; 300]]),
        [0.0; 300]
    );
    assert_eq!(
        call(Collective::BlockSum, &[vec![f32::MAX], vec![f32::MAX]]),
        [f32::INFINITY]
    );
}

#[test]
fn only_blocks_with_a_nan_or_an_infinity_are_summed_exactly() {
    let mut inputs = [
        vec![1e-20f32; 2 * BLOCK_LEN + 2],
        vec![0.0; 2 * BLOCK_LEN + 2],
    ];
    (inputs[0][0], inputs[1][BLOCK_LEN], inputs[1][2 * BLOCK_LEN]) =
        (f32::NAN, 1.0, -f32::INFINITY);
    let result = call(Collective::BlockSum, &inputs);
    assert!(result[0].is_nan());
    assert_eq!(result[1..BLOCK_LEN], [1e-20; BLOCK_LEN - 1]);
    assert_eq!(result[BLOCK_LEN..][..2], [1.0, 0.0]);
    assert_eq!(result[2 * BLOCK_LEN..], [-f32::INFINITY, 1e-20]);
}
