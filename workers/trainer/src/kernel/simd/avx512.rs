//! Sixteen lanes, in AVX-512F.

use std::arch::x86_64::*;

use super::vector::{Vector, lanewise, quad_offset, transpose};

/// Runs `work`, which is inlined here and so compiled for AVX-512.
#[target_feature(enable = "avx512f,avx2,fma")]
pub(crate) fn enter<R>(work: impl FnOnce() -> R) -> R {
    work()
}

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

impl Vector for Avx512 {
    const LANES: usize = 16;

    lanewise! {
        splat = _mm512_set1_ps, load = _mm512_loadu_ps, store = _mm512_storeu_ps;
        add(other) = _mm512_add_ps;
        sub(other) = _mm512_sub_ps;
        mul(other) = _mm512_mul_ps;
        div(other) = _mm512_div_ps;
        min(other) = _mm512_min_ps;
        max(other) = _mm512_max_ps;
        mul_add(factor, addend) = _mm512_fmadd_ps;
    }

    #[inline(always)]
    fn sum(self) -> f32 {
        // SAFETY: this type is only used where the CPU has AVX-512F.
        unsafe { _mm512_reduce_add_ps(self.0) }
    }

    #[inline(always)]
    unsafe fn gather_quads(base: *const f32, index: *const u32, stride: usize) -> [Self; 4] {
        // SAFETY: the caller vouches for the 16 indices and for the quads that they name.
        unsafe {
            let mut rows = [_mm512_setzero_ps(); 4];
            for (lane, row) in rows.iter_mut().enumerate() {
                let quad = |part: usize| base.add(quad_offset(index, lane + 4 * part, stride));
                *row = _mm512_castps128_ps512(_mm_loadu_ps(quad(0)));
                *row = _mm512_insertf32x4::<1>(*row, _mm_loadu_ps(quad(1)));
                *row = _mm512_insertf32x4::<2>(*row, _mm_loadu_ps(quad(2)));
                *row = _mm512_insertf32x4::<3>(*row, _mm_loadu_ps(quad(3)));
            }
            let [a, b, c, d] = transpose!(
                rows,
                _mm512_unpacklo_ps,
                _mm512_unpackhi_ps,
                _mm512_shuffle_ps
            );
            [Self(a), Self(b), Self(c), Self(d)]
        }
    }

    #[inline(always)]
    unsafe fn scatter_quads(quads: [Self; 4], base: *mut f32, index: *const u32, stride: usize) {
        let fields = [quads[0].0, quads[1].0, quads[2].0, quads[3].0];
        // SAFETY: the caller vouches for the 16 indices and for the quads that they name.
        unsafe {
            let rows = transpose!(
                fields,
                _mm512_unpacklo_ps,
                _mm512_unpackhi_ps,
                _mm512_shuffle_ps
            );
            for (lane, &row) in rows.iter().enumerate() {
                let quad = |part: usize| base.add(quad_offset(index, lane + 4 * part, stride));
                _mm_storeu_ps(quad(0), _mm512_castps512_ps128(row));
                _mm_storeu_ps(quad(1), _mm512_extractf32x4_ps::<1>(row));
                _mm_storeu_ps(quad(2), _mm512_extractf32x4_ps::<2>(row));
                _mm_storeu_ps(quad(3), _mm512_extractf32x4_ps::<3>(row));
            }
        }
    }
}
