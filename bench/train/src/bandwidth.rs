//! A plain vectorised sum: the rate at which one core can read a shard at all.

use std::hint::black_box;
use std::time::Instant;

/// Independent partial sums, enough to keep the widest adders busy.
const LANES: usize = 64;

/// The seconds that the fastest of a few sums of `values` takes.
pub(crate) fn seconds(values: &[f32]) -> f64 {
    let once = |_| {
        let began = Instant::now();
        black_box(sum(black_box(values)));
        began.elapsed().as_secs_f64()
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}

fn sum(values: &[f32]) -> f32 {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512(values: &[f32]) -> f32 {
            plain(values)
        }
        #[target_feature(enable = "avx2")]
        fn avx2(values: &[f32]) -> f32 {
            plain(values)
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the CPU has AVX-512F.
            return unsafe { avx512(values) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the CPU has AVX2.
            return unsafe { avx2(values) };
        }
    }
    plain(values)
}

#[inline(always)]
fn plain(values: &[f32]) -> f32 {
    let (runs, tail) = values.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    for run in runs {
        for (sum, value) in sums.iter_mut().zip(run) {
            *sum += value;
        }
    }
    sums.iter().chain(tail).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_value_is_read() {
        let values: Vec<_> = (1..=1000_i16).map(f32::from).collect();
        assert_eq!(super::sum(&values), 500_500.0);
    }
}
