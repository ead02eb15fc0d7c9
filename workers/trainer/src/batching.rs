//! The sizes of a run, chosen from what all ranks know.

use crate::kernel::{Partials, TILE};
use crate::{Settings, SolverKind};

/// The words of a sum that fit one standard packet.
const PACKET_WORDS: usize = 360;
/// The stored values that a rank gets through, once for each output, in about one round trip.
const ROUND_TRIP_VALUES: usize = 1 << 17;
/// A sum keeps a core busy too, so a micro-batch is given this much work where the batch has it.
const SUM_VALUES: usize = 4 * ROUND_TRIP_VALUES;
/// The rows that the kernels for several outputs need to reuse each weight they load.
const BLOCK_ROWS: usize = 16;
/// The stored values that stay in a core's cache from the forward pass to the backward pass.
const CACHED_VALUES: usize = 1 << 15;

/// Data of more stored values than this comes from main memory, which is slow to seek in.
const UNCACHED_VALUES: usize = 1 << 23;
/// The stored values that are worth reading in one go.
const RUN_VALUES: usize = 1 << 15;
/// A batch is drawn from at least this many places.
const MIN_RUNS: usize = 8;
/// This many stored values are quickly read, so no sample is smaller.
const SAMPLE_VALUES: usize = 1 << 22;
const MAX_DEPTH: usize = 16;

/// The size of the whole problem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProblemSize {
    pub rows: usize,
    pub outputs: usize,
    pub ranks: usize,
    /// The work of a row on the busiest rank, counted in dense values.
    pub values_per_row: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchPlan {
    pub batch: usize,
    pub micro_batch: usize,
    /// The most micro-batches in flight.
    pub depth: usize,
    /// Neighbouring rows that stay together when the order is shuffled.
    pub run: usize,
    pub max_epochs: usize,
    /// The most iterations of conjugate gradients in all Newton steps. Each is a pass over the
    /// data.
    pub max_iterations: usize,
    /// The rows that are read to estimate a property of all, such as the curvature.
    pub sample_rows: usize,
}

impl ProblemSize {
    fn values(&self) -> usize {
        self.values_per_row.max(1)
    }

    fn is_cached(&self) -> bool {
        self.values().saturating_mul(self.rows) <= UNCACHED_VALUES
    }

    /// The rows whose activations fill a packet.
    fn packet_rows(&self) -> usize {
        ((PACKET_WORDS - 1) / Partials::per_row(self.outputs)).max(1)
    }

    fn batch(&self) -> usize {
        if !self.is_cached() && self.outputs == 1 && self.rows >= 2048 {
            // Room for long runs, and still many steps an epoch.
            return (self.rows / 1024).clamp(128, 512).next_power_of_two();
        }
        // Small sets need several steps an epoch more than they need full packets.
        self.packet_rows().max(64).min(self.rows / 16).max(16) / TILE * TILE
    }

    fn micro_batch(&self, batch: usize) -> usize {
        let rows = match self.ranks {
            // There is nothing to wait for, so only the cache matters.
            1 if self.outputs == 1 => CACHED_VALUES / self.values(),
            1 => (CACHED_VALUES / self.values()).max(BLOCK_ROWS),
            _ => (SUM_VALUES / (self.values() * self.outputs)).max(self.packet_rows().min(16)),
        };
        let parts = batch.div_ceil((rows / TILE).max(1) * TILE);
        batch.div_ceil(parts).next_multiple_of(TILE)
    }

    fn run(&self, batch: usize) -> usize {
        let longest = (RUN_VALUES / self.values()).min(batch / MIN_RUNS);
        if self.is_cached() {
            1
        } else {
            1 << longest.max(1).ilog2()
        }
    }
}

impl BatchPlan {
    /// The rows of a batch, and of each window in which it goes to a GPU.
    #[cfg(feature = "gpu")]
    pub(crate) fn gpu_sizes(&self) -> [usize; 2] {
        // With no sums to overlap, a second window would only cost a second wait.
        let window = self.batch.div_ceil(self.depth.min(2));
        [self.batch, window.next_multiple_of(self.micro_batch)]
    }

    pub(crate) fn new(size: ProblemSize, settings: &Settings) -> Self {
        let batch = settings
            .batch
            .unwrap_or(size.batch().max(settings.micro_batch.unwrap_or(1)))
            .min(size.rows);
        let micro_batch = settings
            .micro_batch
            .unwrap_or(size.micro_batch(batch))
            .min(batch);
        let depth = (2 * ROUND_TRIP_VALUES / (micro_batch * size.values())).clamp(2, MAX_DEPTH);
        let affordable = (500_000 / size.rows.div_ceil(batch)).clamp(1000, 20_000);
        let default_epochs = match settings.solver {
            SolverKind::Sgd => 100,
            _ => affordable,
        };
        Self {
            batch,
            micro_batch,
            depth: if size.ranks == 1 || !settings.pipeline {
                1
            } else {
                depth.min(batch.div_ceil(micro_batch))
            },
            // A fixed step has no damping to make up for neighbours that are alike.
            run: if settings.step.is_some() {
                1
            } else {
                size.run(batch)
            },
            max_epochs: settings.epochs.unwrap_or(default_epochs),
            max_iterations: (affordable.max(settings.epochs.unwrap_or(0))).saturating_mul(4),
            sample_rows: (size.rows / 16).max(SAMPLE_VALUES / size.values()),
        }
    }
}
