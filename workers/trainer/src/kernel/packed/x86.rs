//! The integer loops in AVX2, AVX-512 and AVX-512 with VNNI.
//!
//! They are written once, on a few operations of each instruction set. Both rest on the one that
//! multiplies 16-bit lanes and adds neighbours into 32 bits (`vpmaddwd`, or VNNI's `vpdpwssd`).
//! The 8-bit products are twice as fast, but weights of 8 bits would stop training short.

/// Defines `dots` and `sums` on the module's `LANES` and operations.
macro_rules! loops {
    ($features:literal) => {
        use crate::kernel::packed::scalar::{Line, RowPair, TILE, WORDS};

        #[target_feature(enable = $features)]
        pub(in crate::kernel::packed) fn dots<const WIDTH: usize>(
            rows: [&[Line]; TILE],
            weights: [&[i16]; 2],
            ahead: [*const Line; TILE],
        ) -> [[i32; 2]; TILE] {
            let (lines, fields) = (rows[0].len(), 16 / WIDTH);
            let rows = rows.map(|row| row[..lines].as_ptr().cast::<i16>());
            let weights = weights.map(|weights| weights[..lines * fields * WORDS].as_ptr());
            let mut sums = [[splat(0); 2]; TILE];
            for line in 0..lines {
                for target in ahead {
                    _mm_prefetch::<_MM_HINT_T0>(target.wrapping_add(line).cast());
                }
                for word in (0..WORDS / LANES).map(|part| part * LANES) {
                    for (row, sums) in rows.iter().zip(&mut sums) {
                        // SAFETY: each row has `lines` lines.
                        let words = unsafe { load(row.add(line * WORDS + word)) };
                        for field in 0..fields {
                            let codes = extract(words, field * WIDTH, WIDTH);
                            let column = (line * fields + field) * WORDS + word;
                            for (weights, sum) in weights.iter().zip(&mut *sums) {
                                // SAFETY: there is a weight for each column of those lines.
                                let weights = unsafe { load(weights.add(column)) };
                                *sum = multiply_add(codes, weights, *sum);
                            }
                        }
                    }
                }
            }
            let mut totals = [[0; 2]; TILE];
            for (totals, [live, snapshot]) in totals.iter_mut().zip(sums) {
                *totals = [total(live), total(snapshot)];
            }
            totals
        }

        /// A field is not moved to the bottom of its byte, but summed along with the fields below
        /// it, which saves a shift. The sums are told apart afterwards.
        #[target_feature(enable = $features)]
        pub(in crate::kernel::packed) fn sums<const WIDTH: usize>(
            pairs: &[RowPair<'_>],
            first_line: usize,
            out: &mut [i32],
        ) {
            let (fields, per_byte) = (16 / WIDTH, 8 / WIDTH);
            // More fields at a time would not fit in the registers.
            let group = fields.min(4);
            let end = first_line + out.len() / (fields * WORDS);
            let long_enough = |pair: &RowPair<'_>| pair.rows.iter().all(|row| row.len() >= end);
            assert!(pairs.iter().all(long_enough));
            for (line, out) in (first_line..).zip(out.chunks_exact_mut(fields * WORDS)) {
                for word in (0..WORDS / LANES).map(|part| part * LANES) {
                    for first in (0..fields / group).map(|number| number * group) {
                        let mut sums = [[splat(0); 2]; 4];
                        for &RowPair { rows, factors } in pairs {
                            let [a, b] = rows.map(|row| row.as_ptr().wrapping_add(line));
                            let next = if word == 0 { a } else { b }.wrapping_add(2);
                            _mm_prefetch::<_MM_HINT_T0>(next.cast());
                            if LANES == WORDS {
                                _mm_prefetch::<_MM_HINT_T0>(b.wrapping_add(2).cast());
                            }
                            // SAFETY: each row has this line, as was checked above.
                            let halves = unsafe {
                                let [a, b] = [a.cast::<i16>(), b.cast()];
                                interleave(load(a.add(word)), load(b.add(word)))
                            };
                            let factors = splat(zerocopy::transmute!(factors));
                            for (field, sums) in (first..).zip(&mut sums[..group]) {
                                let (byte, place) = (field / per_byte, field % per_byte);
                                for (words, sum) in halves.into_iter().zip(sums) {
                                    let codes = extract(words, 8 * byte, (place + 1) * WIDTH);
                                    *sum = multiply_add(codes, factors, *sum);
                                }
                            }
                        }
                        for (field, &sums) in (first..).zip(&sums[..group]) {
                            let out = &mut out[field * WORDS + word..][..LANES];
                            let sums = in_order(sums);
                            // SAFETY: two vectors of sums are one for each lane of words.
                            unsafe { out.as_mut_ptr().cast::<[_; 2]>().write_unaligned(sums) };
                        }
                    }
                }
                let out = out.as_chunks_mut::<WORDS>().0;
                for field in (1..fields).rev().filter(|field| field % per_byte > 0) {
                    let below = out[field - 1];
                    for (sum, below) in out[field].iter_mut().zip(below) {
                        *sum = sum.wrapping_sub(below) >> (field % per_byte * WIDTH);
                    }
                }
            }
        }
    };
}

pub(super) mod avx2 {
    use std::arch::x86_64::*;

    /// The 16-bit lanes of a vector.
    const LANES: usize = 16;

    loops!("avx2");

    /// # Safety
    /// A vector must be readable at `from`.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(from: *const i16) -> __m256i {
        // SAFETY: the caller's promise.
        unsafe { _mm256_loadu_si256(from.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn splat(value: i32) -> __m256i {
        _mm256_set1_epi32(value)
    }

    /// `bits` bits of each word, from bit `first` up.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn extract(words: __m256i, first: usize, bits: usize) -> __m256i {
        let shifted = _mm256_srl_epi16(words, _mm_cvtsi32_si128(first as i32));
        _mm256_and_si256(shifted, _mm256_set1_epi16((1 << bits) - 1))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn multiply_add(a: __m256i, b: __m256i, sums: __m256i) -> __m256i {
        _mm256_add_epi32(sums, _mm256_madd_epi16(a, b))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn total(sums: __m256i) -> i32 {
        let high = _mm256_extracti128_si256::<1>(sums);
        let four = _mm_add_epi32(_mm256_castsi256_si128(sums), high);
        let two = _mm_add_epi32(four, _mm_unpackhi_epi64(four, four));
        _mm_cvtsi128_si32(_mm_add_epi32(two, _mm_shuffle_epi32::<1>(two)))
    }

    /// Puts each word of `a` beside that of `b`. The first half has words 0 to 3 of every 8.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn interleave(a: __m256i, b: __m256i) -> [__m256i; 2] {
        [_mm256_unpacklo_epi16(a, b), _mm256_unpackhi_epi16(a, b)]
    }

    /// Gives the sums of two such halves the order of the words.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn in_order([low, high]: [__m256i; 2]) -> [__m256i; 2] {
        [
            _mm256_permute2x128_si256::<0x20>(low, high),
            _mm256_permute2x128_si256::<0x31>(low, high),
        ]
    }
}

pub(super) mod avx512 {
    use super::wide::*;

    loops!("avx512bw");

    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn multiply_add(a: __m512i, b: __m512i, sums: __m512i) -> __m512i {
        _mm512_add_epi32(sums, _mm512_madd_epi16(a, b))
    }
}

pub(super) mod vnni {
    use super::wide::*;

    loops!("avx512bw,avx512vnni");

    #[inline]
    #[target_feature(enable = "avx512vnni")]
    fn multiply_add(a: __m512i, b: __m512i, sums: __m512i) -> __m512i {
        _mm512_dpwssd_epi32(sums, a, b)
    }
}

/// The other operations of [`avx2`], on 512 bits.
mod wide {
    pub(super) use std::arch::x86_64::*;
    pub(super) use std::arch::x86_64::{
        _mm512_reduce_add_epi32 as total, _mm512_set1_epi32 as splat,
    };

    pub(super) const LANES: usize = 32;

    /// # Safety
    /// A vector must be readable at `from`.
    #[inline]
    #[target_feature(enable = "avx512bw")]
    pub(super) unsafe fn load(from: *const i16) -> __m512i {
        // SAFETY: the caller's promise.
        unsafe { _mm512_loadu_si512(from.cast()) }
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    pub(super) fn extract(words: __m512i, first: usize, bits: usize) -> __m512i {
        let shifted = _mm512_srl_epi16(words, _mm_cvtsi32_si128(first as i32));
        _mm512_and_si512(shifted, _mm512_set1_epi16((1 << bits) - 1))
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    pub(super) fn interleave(a: __m512i, b: __m512i) -> [__m512i; 2] {
        [_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b)]
    }

    #[inline]
    #[target_feature(enable = "avx512bw")]
    pub(super) fn in_order([low, high]: [__m512i; 2]) -> [__m512i; 2] {
        [
            _mm512_permutex2var_epi64(low, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11), high),
            _mm512_permutex2var_epi64(low, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15), high),
        ]
    }
}
