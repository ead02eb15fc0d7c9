//! The arithmetic of each operation on each type, for switches and ranks alike.
//! `ebpf/bpf/reduce.h` is its twin in C.

use multiversion::multiversion;

use super::element::{Op, Type};
use super::half::{narrow_bf16, narrow_f16, widen_bf16, widen_f16};

/// An operation on a type for which it has a meaning.
///
/// An accumulator takes the first vector by [`Reduction::begin`] and the others by
/// [`Reduction::fold`], and [`Reduction::finish`] makes it the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    op: Op,
    element: Type,
}

/// By their bytes on the wire.
static ALL: [Option<Reduction>; 256] = {
    let (mut table, mut i) = ([None; 256], 0);
    while i < Op::ALL.len() * Type::ALL.len() {
        let (op, element) = (Op::ALL[i / Type::ALL.len()], Type::ALL[i % Type::ALL.len()]);
        if let Some(reduction) = Reduction::new(op, element) {
            table[reduction.to_byte() as usize] = Some(reduction);
        }
        i += 1;
    }
    table
};

impl Reduction {
    pub const WORD_SUM: Reduction = Reduction {
        op: Op::Sum,
        element: Type::I32,
    };
    /// The cheapest way to merge vectors that are zero wherever another is not.
    pub const MERGE: Reduction = Reduction {
        op: Op::BitOr,
        element: Type::U64,
    };

    /// A logical operation becomes the bitwise one, since ranks send it only 0 and 1.
    pub const fn new(op: Op, element: Type) -> Option<Reduction> {
        let op = match op {
            Op::Sum | Op::Product | Op::Min | Op::Max => op,
            _ if element.is_float() => return None,
            Op::BitAnd | Op::LogicalAnd => Op::BitAnd,
            Op::BitOr | Op::LogicalOr => Op::BitOr,
            Op::BitXor | Op::LogicalXor => Op::BitXor,
        };
        Some(Reduction { op, element })
    }

    pub fn all() -> impl Iterator<Item = Reduction> {
        ALL.iter().flatten().copied()
    }

    #[inline(always)]
    pub(crate) fn from_byte(byte: u8) -> Option<Reduction> {
        ALL[usize::from(byte)]
    }

    #[inline(always)]
    pub(crate) const fn to_byte(self) -> u8 {
        (self.op as u8) << 4 | self.element as u8
    }

    pub fn op(self) -> Op {
        self.op
    }

    pub fn element(self) -> Type {
        self.element
    }

    /// Whether it rounds, so that the order of the vectors matters.
    #[inline(always)]
    pub fn is_ordered(self) -> bool {
        self.element.is_float() && matches!(self.op, Op::Sum | Op::Product)
    }

    /// An accumulator's bytes for each byte of a vector: 16-bit floats are combined in `f32`.
    #[inline(always)]
    pub(crate) fn widening(self) -> usize {
        1 + usize::from(self.is_ordered() && self.element.width() == 2)
    }

    #[inline]
    pub(crate) fn begin(self, accumulator: &mut [u8], first: &[u8]) {
        match self.widening() {
            1 => accumulator[..first.len()].copy_from_slice(first),
            _ => widen(self.element, accumulator, first),
        }
    }

    #[inline]
    pub(crate) fn fold(self, accumulator: &mut [u8], next: &[u8]) {
        fold(self, accumulator, next);
    }

    /// Returns the result, which starts where the accumulator does.
    #[inline]
    pub(crate) fn finish(self, accumulator: &mut [u8]) -> &[u8] {
        if self.widening() == 1 {
            return accumulator;
        }
        narrow(self.element, accumulator);
        &accumulator[..accumulator.len() / 2]
    }
}

/// Sets each element `a` of the accumulator from itself and the `b` at its place in the vector.
macro_rules! each {
    ($accumulator:expr, $vector:expr, |$a:tt: $wide:ty, $b:ident: $type:ty| $value:expr) => {
        for (a, b) in ($accumulator.as_chunks_mut().0.iter_mut()).zip($vector.as_chunks().0) {
            let ($a, $b) = (<$wide>::from_le_bytes(*a), <$type>::from_le_bytes(*b));
            *a = <$wide>::to_le_bytes($value);
        }
    };
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn fold(Reduction { op, element }: Reduction, sum: &mut [u8], next: &[u8]) {
    macro_rules! integers {
        ($signed:ty, $unsigned:ty) => {
            match (op, element.is_signed()) {
                (Op::Sum, _) => each!(sum, next, |a: $signed, b: $signed| a.wrapping_add(b)),
                (Op::Product, _) => each!(sum, next, |a: $signed, b: $signed| a.wrapping_mul(b)),
                (Op::Min, true) => each!(sum, next, |a: $signed, b: $signed| a.min(b)),
                (_, true) => each!(sum, next, |a: $signed, b: $signed| a.max(b)),
                (Op::Min, false) => each!(sum, next, |a: $unsigned, b: $unsigned| a.min(b)),
                (_, false) => each!(sum, next, |a: $unsigned, b: $unsigned| a.max(b)),
            }
        };
    }
    // Processors disagree on the bits of a NaN that they make, so every one becomes the same.
    macro_rules! floats {
        ($wide:ty, $type:ty, $widen:expr, $bits:ty, $infinity:expr, $nan:expr) => {{
            let tidy = |x: $wide| if x.is_nan() { <$wide>::NAN } else { x };
            // Read as integers, negative floats are in reverse order.
            let key = |x: $bits| x ^ (x >> (<$bits>::BITS - 1) & <$bits>::MAX);
            let pick = |a: $bits, b: $bits, takes_b: bool| {
                let is_nan = (a & <$bits>::MAX).max(b & <$bits>::MAX) > $infinity as $bits;
                let picked = if takes_b { b } else { a };
                if is_nan { $nan as $bits } else { picked }
            };
            match op {
                Op::Sum => each!(sum, next, |a: $wide, b: $type| tidy(a + $widen(b))),
                Op::Product => each!(sum, next, |a: $wide, b: $type| tidy(a * $widen(b))),
                Op::Min => each!(sum, next, |a: $bits, b: $bits| pick(a, b, key(b) < key(a))),
                _ => each!(sum, next, |a: $bits, b: $bits| pick(a, b, key(b) > key(a))),
            }
        }};
    }
    use std::convert::identity;
    match (op, element) {
        (Op::BitAnd, _) => each!(sum, next, |a: u8, b: u8| a & b),
        (Op::BitOr, _) => each!(sum, next, |a: u8, b: u8| a | b),
        (Op::BitXor, _) => each!(sum, next, |a: u8, b: u8| a ^ b),
        (_, Type::I8 | Type::U8) => integers!(i8, u8),
        (_, Type::I16 | Type::U16) => integers!(i16, u16),
        (_, Type::I32 | Type::U32) => integers!(i32, u32),
        (_, Type::I64 | Type::U64) => integers!(i64, u64),
        (_, Type::F16) => floats!(f32, u16, widen_f16, i16, 0x7c00, 0x7e00),
        (_, Type::BF16) => floats!(f32, u16, widen_bf16, i16, 0x7f80, 0x7fc0),
        (_, Type::F32) => floats!(f32, f32, identity, i32, 0x7f80_0000, 0x7fc0_0000),
        (_, Type::F64) => floats!(
            f64,
            f64,
            identity,
            i64,
            (0x7ff0_i64 << 48),
            (0x7ff8_i64 << 48)
        ),
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn widen(element: Type, singles: &mut [u8], halves: &[u8]) {
    match element {
        Type::F16 => each!(singles, halves, |_: f32, half: u16| widen_f16(half)),
        _ => each!(singles, halves, |_: f32, half: u16| widen_bf16(half)),
    }
}

/// Into the first half of the same bytes, by way of a buffer: an overlap would not vectorise.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn narrow(element: Type, bytes: &mut [u8]) {
    let mut halves = [0; 512];
    for start in (0..bytes.len() / 2).step_by(halves.len()) {
        let singles = &bytes[2 * start..];
        match element {
            Type::F16 => each!(halves, singles, |_: u16, single: f32| narrow_f16(single)),
            _ => each!(halves, singles, |_: u16, single: f32| narrow_bf16(single)),
        }
        let len = halves.len().min(singles.len() / 2);
        bytes[start..][..len].copy_from_slice(&halves[..len]);
    }
}
