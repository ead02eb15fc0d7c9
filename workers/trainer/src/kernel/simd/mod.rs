//! Vectors of `f32` for each instruction set, and the choice between them at run time.
//!
//! A kernel is written once, generic over [`Vector`], and entered through [`vectorised`], which
//! compiles it once for each instruction set. Only that macro may name the x86 vector types:
//! their methods are sound because it has checked the CPU.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
pub(crate) mod portable;
mod vector;

pub(crate) use vector::{MAX_LANES, Vector};

use crate::Error;

/// The instruction sets that there are kernels for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    Portable,
}

/// An instruction set that this CPU is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(Level);

impl Isa {
    /// What this CPU has, fastest first.
    pub(crate) fn available() -> Vec<Self> {
        let mut found = Vec::new();
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            if is_x86_feature_detected!("avx512f") {
                found.push(Self(Level::Avx512));
            }
            found.push(Self(Level::Avx2));
        }
        found.push(Self(Level::Portable));
        found
    }

    /// The one that `WIRESUM_KERNEL` names, or else the fastest.
    pub(crate) fn from_env() -> Result<Self, Error> {
        match std::env::var_os("WIRESUM_KERNEL").filter(|name| !name.is_empty()) {
            Some(name) => Self::named(&name.to_string_lossy()),
            None => Ok(Self::available()[0]),
        }
    }

    pub(crate) fn named(name: &str) -> Result<Self, Error> {
        let available = Self::available();
        let found = available.iter().find(|isa| isa.name() == name);
        found.copied().ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
            Error::Invalid(format!(
                "WIRESUM_KERNEL is {name:?}, but this CPU runs only {}; name one of them, or unset it",
                names.join(", ")
            ))
        })
    }

    pub(crate) fn level(self) -> Level {
        self.0
    }

    pub(crate) fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            Level::Portable => "portable",
        }
    }
}

/// Evaluates an expression with the instructions of an [`Isa`], and optionally with a name for
/// its [`Vector`]. Whatever the expression calls must be `#[inline(always)]` to benefit.
macro_rules! vectorised {
    ($isa:expr, $($vector:ident =>)? { $($body:tt)* }) => {
        $crate::kernel::simd::vectorised!(@ $isa, [$($vector)?], { $($body)* })
    };
    (@ $isa:expr, [$($vector:ident)?], $body:block) => {{
        use $crate::kernel::simd;
        match $isa.level() {
            #[cfg(target_arch = "x86_64")]
            simd::Level::Avx512 => {
                $(type $vector = simd::avx512::Avx512;)?
                let work = simd::inlined(#[inline(always)] || $body);
                // SAFETY: an `Isa` holds this level only if the CPU has it.
                unsafe { simd::avx512::enter(work) }
            }
            #[cfg(target_arch = "x86_64")]
            simd::Level::Avx2 => {
                $(type $vector = simd::avx2::Avx2;)?
                let work = simd::inlined(#[inline(always)] || $body);
                // SAFETY: an `Isa` holds this level only if the CPU has it.
                unsafe { simd::avx2::enter(work) }
            }
            simd::Level::Portable => {
                $(type $vector = simd::portable::Portable;)?
                $body
            }
        }
    }};
}
pub(crate) use vectorised;

/// Gives a closure a place where it may carry an attribute.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn inlined<R, F: FnOnce() -> R>(work: F) -> F {
    work
}

/// Asks for the cache line of `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
