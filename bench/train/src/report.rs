//! What an epoch costs one rank in time and memory.

use std::fmt;

use serde::Serialize;
use wiresum_bench_common::procfs;
use wiresum_data::Matrix;
use wiresum_trainer::Outcome;
use zerocopy::{FromBytes, IntoBytes};

use crate::{Generated, bandwidth};

/// The figures that the benchmark adds to those of training. All are of one rank.
#[derive(Debug, Serialize)]
pub struct Report {
    batch: usize,
    micro_batch: usize,
    /// The mean over all epochs but the first, which includes setting up.
    epoch_seconds: Option<f64>,
    stored_values: usize,
    shard_bytes: usize,
    /// The weights and the solver's state.
    state_bytes: usize,
    peak_rss_bytes: Option<u64>,
    /// `shard_bytes` over `epoch_seconds`.
    epoch_gbyte_per_s: Option<f64>,
    /// The best rate of a plain sum of the stored values.
    sum_gbyte_per_s: f64,
}

impl Report {
    /// Times the plain sum, and sets the outcome beside it.
    pub fn measure(data: &Generated, outcome: &Outcome) -> Report {
        let (values, shard_bytes) = match &data.shard.matrix {
            Matrix::Dense(dense) => (dense.values(), size_of_val(dense.values())),
            Matrix::Sparse(sparse) => {
                let bytes = size_of_val(sparse.values())
                    + size_of_val(sparse.indices())
                    + size_of_val(sparse.offsets());
                (sparse.values(), bytes)
            }
            Matrix::Packed(packed) => {
                let bytes = packed.lines().as_bytes();
                let as_floats = <[f32]>::ref_from_bytes(bytes).unwrap_or_default();
                (as_floats, bytes.len())
            }
        };
        let epoch_seconds = epoch_seconds(outcome);
        let rate = |bytes: usize, seconds: f64| bytes as f64 / seconds.max(1e-9) / 1e9;
        Report {
            batch: outcome.batch,
            micro_batch: outcome.micro_batch,
            epoch_seconds,
            stored_values: match &data.shard.matrix {
                Matrix::Packed(packed) => packed.rows() * packed.columns(),
                _ => values.len(),
            },
            shard_bytes,
            state_bytes: outcome.state_bytes,
            peak_rss_bytes: procfs::bytes("/proc/self/status", "VmHWM"),
            epoch_gbyte_per_s: epoch_seconds.map(|seconds| rate(shard_bytes, seconds)),
            sum_gbyte_per_s: rate(size_of_val(values), bandwidth::seconds(values)),
        }
    }
}

/// The mean over all epochs but the first, which includes setting up.
pub(crate) fn epoch_seconds(outcome: &Outcome) -> Option<f64> {
    match outcome.history.as_slice() {
        [] => None,
        [only] => Some(only.seconds),
        [first, .., last] => {
            Some((last.seconds - first.seconds) / (last.epoch - first.epoch) as f64)
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{:<15}{} rows, in micro-batches of {}",
            "batch", self.batch, self.micro_batch
        )?;
        if let (Some(seconds), Some(rate)) = (self.epoch_seconds, self.epoch_gbyte_per_s) {
            let sum = self.sum_gbyte_per_s;
            let share = 100.0 * rate / sum.max(1e-9);
            writeln!(
                f,
                "{:<15}{:.3} ms, {rate:.1} GB/s: {share:.0}% of a plain sum's {sum:.1} GB/s",
                "epoch",
                1e3 * seconds
            )?;
        }
        let (shard, state) = (self.shard_bytes as f64 / 1e6, self.state_bytes as f64 / 1e6);
        write!(
            f,
            "{:<15}shard {shard:.1} MB, weights and solver {state:.1} MB",
            "memory"
        )?;
        match self.peak_rss_bytes {
            Some(peak) => writeln!(f, ", peak {:.1} MB", peak as f64 / 1e6),
            None => writeln!(f),
        }
    }
}
