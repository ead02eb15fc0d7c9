//! From the header's numbers to Rust's types and operations.

use std::ffi::c_int;

use wiresum_collective::{Op, Pending, bf16, f16};

use crate::status::Failure;

/// Evaluates `$body` with `$T` as the type that the header calls `$number`.
macro_rules! with_type {
    ($number:expr, |$T:ident| $body:expr) => {
        with_type!($number, $T, $body,
            1 i8, 2 u8, 3 i16, 4 u16, 5 i32, 6 u32, 7 i64, 8 u64, 9 f32, 10 f64,
            11 wiresum_collective::f16, 12 wiresum_collective::bf16)
    };
    ($number:expr, $T:ident, $body:expr, $($known:literal $type:ty),*) => {
        match $number {
            $($known => {
                type $T = $type;
                $body
            })*
            other => {
                return Err($crate::status::Failure::invalid(format!(
                    "{other} is not a type; use WIRESUM_I8 to WIRESUM_BF16"
                )));
            }
        }
    };
}
pub(crate) use with_type;

macro_rules! any_pending {
    ($($variant:ident $type:ty),*) => {
        /// A call under way, of any type.
        pub(crate) enum AnyPending {
            $($variant(Pending<$type>),)*
        }

        $(impl From<Pending<$type>> for AnyPending {
            fn from(pending: Pending<$type>) -> AnyPending {
                AnyPending::$variant(pending)
            }
        })*

        /// Evaluates `$body` with `$pending` as the typed call inside `$any`.
        macro_rules! with_pending {
            ($any:expr, |$pending:ident| $body:expr) => {
                match $any {
                    $(AnyPending::$variant($pending) => $body,)*
                }
            };
        }
        pub(crate) use with_pending;
    };
}

any_pending!(I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64,
    F16 f16, BF16 bf16);

/// For the calls that have no block-scaled form.
pub(crate) fn exact_operation(number: c_int) -> Result<Op, Failure> {
    operation(number)?.ok_or_else(|| {
        Failure::invalid("WIRESUM_BLOCK_SUM is only for an AllReduce; use WIRESUM_SUM")
    })
}

/// `None` is the block-scaled sum.
pub(crate) fn operation(number: c_int) -> Result<Option<Op>, Failure> {
    Ok(Some(match number {
        1 => Op::Sum,
        2 => Op::Product,
        3 => Op::Min,
        4 => Op::Max,
        5 => Op::BitAnd,
        6 => Op::BitOr,
        7 => Op::BitXor,
        8 => Op::LogicalAnd,
        9 => Op::LogicalOr,
        10 => Op::LogicalXor,
        11 => return Ok(None),
        other => {
            return Err(Failure::invalid(format!(
                "{other} is not an operation; use WIRESUM_SUM to WIRESUM_BLOCK_SUM"
            )));
        }
    }))
}
