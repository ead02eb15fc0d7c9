//! The sizes of a run, chosen from what all ranks know.

use crate::kernel::Partials;
use crate::{Settings, Solver};

/// The words of a sum that fit one standard packet.
const PACKET_WORDS: usize = 360;
/// The stored values that a rank gets through, once for each output, in about one round trip.
const ROUND_TRIP_VALUES: usize = 1 << 17;
/// The stored values that stay in a core's cache from the forward pass to the backward pass.
const CACHED_VALUES: usize = 1 << 15;
/// The dense kernel takes rows in fours.
const TILE: usize = 4;
const MAX_DEPTH: usize = 16;

/// The size of the whole problem.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Size {
    pub rows: usize,
    pub outputs: usize,
    pub ranks: usize,
    /// The mean number of values that a row stores on the rank with the most.
    pub values_per_row: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    pub batch: usize,
    pub micro_batch: usize,
    /// The most micro-batches in flight.
    pub depth: usize,
    pub max_epochs: usize,
    /// The rows that are read to estimate a property of all, such as the curvature.
    pub sample_rows: usize,
}

impl Plan {
    pub(crate) fn new(size: Size, settings: &Settings) -> Self {
        let values = size.values_per_row.max(1);
        let packet_rows = ((PACKET_WORDS - 1) / Partials::per_row(size.outputs)).max(1);
        let batch = settings.batch.unwrap_or_else(|| {
            // Small sets need several steps an epoch more than they need full packets.
            let batch = packet_rows.max(64).min(size.rows / 16).max(16) / TILE * TILE;
            batch.max(settings.micro_batch.unwrap_or(1))
        });
        let batch = batch.min(size.rows);

        // Alone there is nothing to wait for, and only the cache matters.
        let alone = size.ranks == 1;
        let micro_batch = settings.micro_batch.unwrap_or_else(|| {
            let rows = if alone {
                CACHED_VALUES / values
            } else {
                ROUND_TRIP_VALUES / (values * size.outputs)
            };
            let rows = if alone {
                rows
            } else {
                rows.max(packet_rows.min(16))
            };
            let parts = batch.div_ceil(rows.max(TILE));
            batch.div_ceil(parts).next_multiple_of(TILE)
        });
        let micro_batch = micro_batch.min(batch);
        let depth = (2 * ROUND_TRIP_VALUES / (micro_batch * values)).clamp(2, MAX_DEPTH);

        let default_epochs = match settings.solver {
            Solver::Saga => (500_000 / size.rows.div_ceil(batch)).clamp(1000, 20_000),
            Solver::Sgd => 100,
        };
        Self {
            batch,
            micro_batch,
            depth: if alone {
                1
            } else {
                depth.min(batch.div_ceil(micro_batch))
            },
            max_epochs: settings.epochs.unwrap_or(default_epochs),
            sample_rows: (size.rows / 8).max((1 << 22) / values),
        }
    }
}
