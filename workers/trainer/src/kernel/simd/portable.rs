//! Four lanes in plain Rust: the twin that runs anywhere, and that tests hold the others to.

use super::vector::{Vector, quad_offset};

#[derive(Clone, Copy)]
pub(crate) struct Portable([f32; 4]);

impl Portable {
    #[inline(always)]
    fn zip(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        Self(std::array::from_fn(|lane| {
            combine(self.0[lane], other.0[lane])
        }))
    }
}

impl Vector for Portable {
    const LANES: usize = 4;

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b)
    }

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a - b)
    }

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        self.zip(other, |a, b| a * b)
    }

    #[inline(always)]
    fn div(self, other: Self) -> Self {
        self.zip(other, |a, b| a / b)
    }

    #[inline(always)]
    fn min(self, other: Self) -> Self {
        self.zip(other, |a, b| if a < b { a } else { b })
    }

    #[inline(always)]
    fn max(self, other: Self) -> Self {
        self.zip(other, |a, b| if a > b { a } else { b })
    }

    /// Not fused: without the instruction, that would be a slow library call.
    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul(factor).add(addend)
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        (self.0[0] + self.0[2]) + (self.0[1] + self.0[3])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller vouches for the memory.
        Self(unsafe { *from.cast() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller vouches for the memory.
        unsafe { *to.cast() = self.0 }
    }

    #[inline(always)]
    unsafe fn gather_quads(base: *const f32, index: *const u32, stride: usize) -> [Self; 4] {
        let mut quads = [Self::splat(0.0); 4];
        for lane in 0..Self::LANES {
            for (field, quad) in quads.iter_mut().enumerate() {
                // SAFETY: the caller vouches for the indices and for the quads that they name.
                quad.0[lane] = unsafe { *base.add(quad_offset(index, lane, stride)).add(field) };
            }
        }
        quads
    }

    #[inline(always)]
    unsafe fn scatter_quads(quads: [Self; 4], base: *mut f32, index: *const u32, stride: usize) {
        for lane in 0..Self::LANES {
            for (field, quad) in quads.iter().enumerate() {
                // SAFETY: the caller vouches for the indices and for the quads that they name.
                unsafe { *base.add(quad_offset(index, lane, stride)).add(field) = quad.0[lane] };
            }
        }
    }
}
