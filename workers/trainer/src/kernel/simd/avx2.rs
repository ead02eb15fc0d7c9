//! Eight lanes, in AVX2 with FMA.

use std::arch::x86_64::*;

use super::vector::{Vector, lanewise, quad_offset, transpose};

/// Runs `work`, which is inlined here and so compiled for AVX2.
#[target_feature(enable = "avx2,fma")]
pub(crate) fn enter<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[derive(Clone, Copy)]
pub(crate) struct Avx2(__m256);

impl Vector for Avx2 {
    const LANES: usize = 8;

    lanewise! {
        splat = _mm256_set1_ps, load = _mm256_loadu_ps, store = _mm256_storeu_ps;
        add(other) = _mm256_add_ps;
        sub(other) = _mm256_sub_ps;
        mul(other) = _mm256_mul_ps;
        div(other) = _mm256_div_ps;
        min(other) = _mm256_min_ps;
        max(other) = _mm256_max_ps;
        mul_add(factor, addend) = _mm256_fmadd_ps;
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: this type is only used where the CPU has AVX2.
        unsafe {
            let four = _mm_add_ps(
                _mm256_castps256_ps128(self.0),
                _mm256_extractf128_ps::<1>(self.0),
            );
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    unsafe fn gather_quads(base: *const f32, index: *const u32, stride: usize) -> [Self; 4] {
        // SAFETY: the caller vouches for the 8 indices and for the quads that they name.
        unsafe {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (lane, row) in rows.iter_mut().enumerate() {
                let quad = |part: usize| base.add(quad_offset(index, lane + 4 * part, stride));
                *row = _mm256_loadu2_m128(quad(1), quad(0));
            }
            let [a, b, c, d] = transpose!(
                rows,
                _mm256_unpacklo_ps,
                _mm256_unpackhi_ps,
                _mm256_shuffle_ps
            );
            [Self(a), Self(b), Self(c), Self(d)]
        }
    }

    #[inline(always)]
    unsafe fn scatter_quads(quads: [Self; 4], base: *mut f32, index: *const u32, stride: usize) {
        let fields = [quads[0].0, quads[1].0, quads[2].0, quads[3].0];
        // SAFETY: the caller vouches for the 8 indices and for the quads that they name.
        unsafe {
            let rows = transpose!(
                fields,
                _mm256_unpacklo_ps,
                _mm256_unpackhi_ps,
                _mm256_shuffle_ps
            );
            for (lane, &row) in rows.iter().enumerate() {
                let quad = |part: usize| base.add(quad_offset(index, lane + 4 * part, stride));
                _mm256_storeu2_m128(quad(1), quad(0), row);
            }
        }
    }
}
