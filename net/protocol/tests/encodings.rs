//! Every collective, type and operation at the edges of its range, through sessions and slots.

mod common;

use common::{params, peer, running_job};
use wiresum_protocol::Time;
use wiresum_protocol::client::{Native, Session};
use wiresum_protocol::encoding::{BLOCK_LEN, Call, Collective, Element, Op, Type};
use zerocopy::IntoBytes;

/// Makes one call with an input for each rank, and returns the result that all of them got.
fn call<T: Element>(collective: Collective, inputs: &[Vec<T>]) -> Vec<T> {
    let call = Call {
        collective,
        element: T::TYPE,
        len: inputs[0].len(),
    };
    call.check(inputs.len()).unwrap();
    let (mut aggregator, members) = running_job(params(inputs.len() as u16));
    let mut sessions: Vec<_> = members.iter().map(Session::<Native>::new).collect();
    let starts = sessions.iter_mut().zip(inputs);
    let ids: Vec<_> = starts
        .map(|(s, input)| s.calls.start(call, input.as_bytes()))
        .collect();
    while !sessions[0].calls.is_settled(ids[0]) {
        let (mut sent, mut replies) = (Vec::new(), Vec::new());
        sessions
            .iter_mut()
            .for_each(|s| s.poll(Time::ZERO, &mut sent));
        sent.iter()
            .for_each(|datagram| aggregator.handle(peer(0), datagram, &mut replies));
        assert!(!replies.is_empty(), "{call} is stuck");
        for (to, reply) in replies {
            sessions[usize::from(to.remote.port())].handle(Time::ZERO, &reply);
        }
    }
    let take = |(session, id): (&mut Session<Native>, _)| {
        let mut result = match collective {
            Collective::AllGather => inputs[0].repeat(inputs.len()),
            _ => inputs[0].clone(),
        };
        assert_eq!(session.calls.take(id, result.as_mut_bytes()), Ok(true));
        result
    };
    let mut results: Vec<_> = sessions.iter_mut().zip(ids).map(take).collect();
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
