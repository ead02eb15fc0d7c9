//! What a vector of `f32` can do, and what its implementations share.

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
pub(super) use lanewise;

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
pub(super) use transpose;

/// Where the quad of a lane is, from the base of a gather or scatter.
///
/// # Safety
/// `index[lane]` must be readable.
#[inline(always)]
pub(super) unsafe fn quad_offset(index: *const u32, lane: usize, stride: usize) -> usize {
    // SAFETY: the caller's promise.
    (unsafe { *index.add(lane) } as usize).wrapping_mul(stride)
}
