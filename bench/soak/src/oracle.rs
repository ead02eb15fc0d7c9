//! Inputs that reach the corners of each type, and their reductions by a plain loop.

use std::fmt::Debug;

use wiresum_collective::{Element, Op, bf16, f16};

pub(crate) trait Number: Element + Debug + 'static {
    /// `place` is the same on all ranks and picks a kind of value, so that like meets like.
    fn sample(place: u64, own: u64) -> Self;

    /// Of each rank's value, in rank order.
    fn reduce(op: Op, values: &[Self]) -> Self;

    fn bits(self) -> u64;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn sample(place: u64, own: u64) -> $type {
                let corners = [0, 0, 0, 1, 2, !0, <$type>::MIN, <$type>::MAX];
                match place % 4 {
                    0 => corners[own as usize % corners.len()],
                    _ => own as $type,
                }
            }

            fn reduce(op: Op, values: &[$type]) -> $type {
                let truths = values.iter().filter(|&&value| value != 0).count();
                let combine: fn($type, $type) -> $type = match op {
                    Op::Sum => <$type>::wrapping_add,
                    Op::Product => <$type>::wrapping_mul,
                    Op::Min => Ord::min,
                    Op::Max => Ord::max,
                    Op::BitAnd => |a, b| a & b,
                    Op::BitOr => |a, b| a | b,
                    Op::BitXor => |a, b| a ^ b,
                    Op::LogicalAnd => return (truths == values.len()).into(),
                    Op::LogicalOr => return (truths > 0).into(),
                    Op::LogicalXor => return (truths % 2 == 1).into(),
                    _ => unimplemented!("the oracle lacks {op:?}"),
                };
                values[1..].iter().copied().fold(values[0], combine)
            }

            fn bits(self) -> u64 {
                self as u64
            }
        }
    )*};
}

/// Each is combined in `wide`, and rounded once.
macro_rules! floats {
    ($($type:ty: $bits:ty, $wide:ty, $narrow:expr;)*) => {$(
        impl Number for $type {
            fn sample(place: u64, own: u64) -> $type {
                let (bits, sign) = (own.rotate_right(8) as $bits, 1 << (<$bits>::BITS - 1));
                let [normal, largest, infinity, nan] =
                    [<$type>::MIN_POSITIVE, <$type>::MAX, <$type>::INFINITY, <$type>::NAN]
                        .map(<$type>::to_bits);
                // The last is a signalling NaN.
                let corners = [0, 1, normal, largest, infinity, infinity, nan, infinity + 1];
                <$type>::from_bits(match place % 8 {
                    0 => bits & sign,
                    1 => bits & sign | corners[own as usize % corners.len()],
                    2 => bits & (sign | (normal - 1)),
                    3 => bits,
                    // Near enough to each other that the order of a sum shows in its last bit.
                    _ => return $narrow(own as i64 as $wide / 1e18),
                })
            }

            fn reduce(op: Op, values: &[$type]) -> $type {
                let combine: fn($wide, $wide) -> $wide = match op {
                    _ if values.len() == 1 => return values[0],
                    _ if values.iter().any(|value| value.is_nan()) => return <$type>::NAN,
                    Op::Sum => |a, b| a + b,
                    Op::Product => |a, b| a * b,
                    Op::Min => |a, b| std::cmp::min_by(a, b, <$wide>::total_cmp),
                    Op::Max => |a, b| std::cmp::max_by(a, b, <$wide>::total_cmp),
                    _ => unimplemented!("the oracle lacks {op:?} of floats"),
                };
                let rest = values[1..].iter().map(|&value| value.into());
                match rest.fold(values[0].into(), combine) {
                    result if result.is_nan() => <$type>::NAN,
                    result => $narrow(result),
                }
            }

            fn bits(self) -> u64 {
                self.to_bits().into()
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);
floats! {
    f16: u16, f32, f16::from_f32;
    bf16: u16, f32, bf16::from_f32;
    f32: u32, f32, f32::from;
    f64: u64, f64, f64::from;
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn floats_come_in_every_class_with_both_signs_and_show_the_order_of_a_sum() {
        let (mut rng, mut seen, mut ordered) = (fastrand::Rng::with_seed(1), HashSet::new(), 0);
        for place in 0..1000 {
            let [a, b, c] = [(); 3].map(|()| f32::sample(place, rng.u64(..)));
            seen.insert((a.classify() as u8, a.is_sign_negative()));
            let [forwards, backwards] = [[a, b, c], [c, b, a]].map(|it| f32::reduce(Op::Sum, &it));
            ordered += u32::from(forwards.bits() != backwards.bits());
        }
        assert_eq!(seen.len(), 5 * 2);
        assert!(ordered > 50, "{ordered}");
    }
}
