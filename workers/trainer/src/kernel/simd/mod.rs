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

use crate::Error;

/// The most lanes that any [`Vector`] has.
pub(crate) const MAX_LANES: usize = 16;

/// Some lanes of `f32`. Every method must be inlined, or it loses its instruction set.
pub(crate) trait Vector: Copy {
    const LANES: usize;

    fn splat(value: f32) -> Self;
    fn add(self, other: Self) -> Self;
    fn sub(self, other: Self) -> Self;
    fn mul(self, other: Self) -> Self;
    fn div(self, other: Self) -> Self;
    /// `self` where it is the smaller, else `other`.
    fn min(self, other: Self) -> Self;
    /// `self` where it is the larger, else `other`.
    fn max(self, other: Self) -> Self;
    /// `self × factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The sum of the lanes.
    fn sum(self) -> f32;

    /// # Safety
    /// `LANES` values must be readable at `from`.
    unsafe fn load(from: *const f32) -> Self;

    /// # Safety
    /// `LANES` values must be writable at `to`.
    unsafe fn store(self, to: *mut f32);

    /// Reads four neighbouring values for each lane, and returns the firsts, the seconds and so
    /// on. This is several times faster than four of the CPU's own gathers.
    ///
    /// # Safety
    /// `index` must hold `LANES` values, and four values must be readable at
    /// `base + index[lane] × stride` for each.
    unsafe fn gather_quads(base: *const f32, index: *const u32, stride: usize) -> [Self; 4];

    /// The reverse of [`gather_quads`](Self::gather_quads).
    ///
    /// # Safety
    /// As for `gather_quads`, and the values must be writable.
    unsafe fn scatter_quads(quads: [Self; 4], base: *mut f32, index: *const u32, stride: usize);
}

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

/// Implements methods of [`Vector`] that are one intrinsic each.
#[cfg(target_arch = "x86_64")]
macro_rules! lanewise {
    (
        splat = $splat:ident, load = $load:ident, store = $store:ident;
        $($method:ident($($argument:ident),*) = $intrinsic:ident;)*
    ) => {
        #[inline(always)]
        fn splat(value: f32) -> Self {
            // SAFETY: this type is only used where the CPU has its instructions.
            Self(unsafe { $splat(value) })
        }

        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            // SAFETY: the caller vouches for the memory.
            Self(unsafe { $load(from) })
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut f32) {
            // SAFETY: the caller vouches for the memory.
            unsafe { $store(to, self.0) }
        }

        $(
            #[inline(always)]
            fn $method(self, $($argument: Self),*) -> Self {
                // SAFETY: this type is only used where the CPU has its instructions.
                Self(unsafe { $intrinsic(self.0, $($argument.0),*) })
            }
        )*
    };
}
#[cfg(target_arch = "x86_64")]
use lanewise;

/// Transposes the 4 × 4 values in each 128-bit part of four registers.
#[cfg(target_arch = "x86_64")]
macro_rules! transpose {
    ($rows:expr, $low:ident, $high:ident, $shuffle:ident) => {{
        let [a, b, c, d] = $rows;
        let (front_ab, back_ab) = ($low(a, b), $high(a, b));
        let (front_cd, back_cd) = ($low(c, d), $high(c, d));
        [
            $shuffle::<0x44>(front_ab, front_cd),
            $shuffle::<0xee>(front_ab, front_cd),
            $shuffle::<0x44>(back_ab, back_cd),
            $shuffle::<0xee>(back_ab, back_cd),
        ]
    }};
}
#[cfg(target_arch = "x86_64")]
use transpose;

/// Where the quad of a lane is, from the base of a gather or scatter.
///
/// # Safety
/// `index[lane]` must be readable.
#[inline(always)]
unsafe fn quad_offset(index: *const u32, lane: usize, stride: usize) -> usize {
    // SAFETY: the caller's promise.
    (unsafe { *index.add(lane) } as usize).wrapping_mul(stride)
}
