//! Element types and operations.

use std::fmt;

use half::{bf16, f16};

/// How a reduction combines the ranks' elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    // The numbers are part of the wire format.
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
    #[doc(hidden)]
    pub const ALL: [Op; 10] = {
        use Op::*;
        [
            Sum, Product, Min, Max, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor,
        ]
    };

    pub(super) fn is_logical(self) -> bool {
        matches!(self, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    // The numbers are part of the wire format.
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
    F16 = 11,
    BF16 = 12,
}

/// A number that collectives can carry: an integer of 8 to 64 bits, `f32`, `f64`, or the `half`
/// crate's `f16` or `bf16`.
pub trait Element: Copy + sealed::Sealed {
    #[doc(hidden)]
    const TYPE: Type;
}

mod sealed {
    use zerocopy::{FromBytes, Immutable, IntoBytes};

    pub trait Sealed: FromBytes + IntoBytes + Immutable {}
}

macro_rules! elements {
    ($($variant:ident: $type:ty,)*) => {
        $(
            impl sealed::Sealed for $type {}

            impl Element for $type {
                const TYPE: Type = Type::$variant;
            }
        )*

        impl Type {
            pub const ALL: &[Type] = &[$(Type::$variant),*];

            /// Bytes per element.
            #[inline]
            pub fn width(self) -> usize {
                match self {
                    $(Type::$variant => size_of::<$type>(),)*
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
    I8: i8,
    U8: u8,
    I16: i16,
    U16: u16,
    I32: i32,
    U32: u32,
    I64: i64,
    U64: u64,
    F32: f32,
    F64: f64,
    F16: f16,
    BF16: bf16,
}

impl Type {
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64 | Type::F16 | Type::BF16)
    }

    /// Of the integers.
    #[inline]
    pub(super) fn is_signed(self) -> bool {
        matches!(self, Type::I8 | Type::I16 | Type::I32 | Type::I64)
    }
}
