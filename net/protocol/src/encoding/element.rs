//! Element types, operations, and the arithmetic of each pair.

use std::fmt;

/// How an AllReduce combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    // The numbers go into the call hash, so they are part of the wire format.
    Sum = 1,
    Product = 2,
    Min = 3,
    Max = 4,
    BitAnd = 5,
    BitOr = 6,
    BitXor = 7,
    LogicalAnd = 8,
    LogicalOr = 9,
    LogicalXor = 10,
}

impl Op {
    pub(super) fn is_logical(self) -> bool {
        matches!(self, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    // The numbers go into the call hash, so they are part of the wire format.
    I8 = 1,
    U8 = 2,
    I16 = 3,
    U16 = 4,
    I32 = 5,
    U32 = 6,
    I64 = 7,
    U64 = 8,
    F32 = 9,
    F64 = 10,
}

/// A number that collectives can carry: an integer of 8 to 64 bits, `f32` or `f64`.
pub trait Element: Copy + sealed::Sealed {
    #[doc(hidden)]
    const TYPE: Type;
}

mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub trait Sealed: FromBytes + IntoBytes + Immutable {}
}

/// Combines the elements of a lane into the accumulator, element by element.
pub(crate) type Fold = fn(accumulator: &mut [u8], lane: &[u8]);

macro_rules! fold {
    ($type:ty, $combine:expr) => {
        |accumulator: &mut [u8], lane: &[u8]| {
            let combine: fn($type, $type) -> $type = $combine;
            for (a, b) in accumulator
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(lane.as_chunks().0)
            {
                *a = combine(<$type>::from_le_bytes(*a), <$type>::from_le_bytes(*b)).to_le_bytes();
            }
        }
    };
}

/// Logical operations see only 0 and 1, because inputs are normalised first.
macro_rules! integer_fold {
    ($type:ty, $op:expr) => {
        Some(match $op {
            Op::Sum => fold!($type, <$type>::wrapping_add),
            Op::Product => fold!($type, <$type>::wrapping_mul),
            Op::Min => fold!($type, Ord::min),
            Op::Max => fold!($type, Ord::max),
            Op::BitAnd | Op::LogicalAnd => fold!($type, |a, b| a & b),
            Op::BitOr | Op::LogicalOr => fold!($type, |a, b| a | b),
            Op::BitXor | Op::LogicalXor => fold!($type, |a, b| a ^ b),
        })
    };
}

/// Processors disagree on the bits of a NaN that they make, and ranks must not.
macro_rules! float_fold {
    ($type:ty, $op:expr) => {{
        fn tidy(x: $type) -> $type {
            if x.is_nan() { <$type>::NAN } else { x }
        }
        fn pick(a: $type, b: $type, wanted: std::cmp::Ordering) -> $type {
            match a.is_nan() || b.is_nan() {
                true => <$type>::NAN,
                false if b.total_cmp(&a) == wanted => b,
                false => a,
            }
        }
        match $op {
            Op::Sum => Some(fold!($type, |a, b| tidy(a + b))),
            Op::Product => Some(fold!($type, |a, b| tidy(a * b))),
            Op::Min => Some(fold!($type, |a, b| pick(a, b, std::cmp::Ordering::Less))),
            Op::Max => Some(fold!($type, |a, b| pick(a, b, std::cmp::Ordering::Greater))),
            _ => None,
        }
    }};
}

macro_rules! elements {
    ($($variant:ident: $type:ty, $fold:ident;)*) => {
        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const TYPE: Type = Type::$variant;
            }
        )*

        impl Type {
            /// Bytes per element.
            pub fn width(self) -> usize {
                match self {
                    $(Type::$variant => size_of::<$type>(),)*
                }
            }

            /// `None` where the operation has no meaning for the type.
            pub(super) fn fold(self, op: Op) -> Option<Fold> {
                match self {
                    $(Type::$variant => $fold!($type, op),)*
                }
            }
        }

        impl fmt::Display for Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Type::$variant => stringify!($type),)*
                })
            }
        }
    };
}

elements! {
    I8: i8, integer_fold;
    U8: u8, integer_fold;
    I16: i16, integer_fold;
    U16: u16, integer_fold;
    I32: i32, integer_fold;
    U32: u32, integer_fold;
    I64: i64, integer_fold;
    U64: u64, integer_fold;
    F32: f32, float_fold;
    F64: f64, float_fold;
}

impl Type {
    pub(super) fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
    }
}
