//! Runs the forward pass ahead of the micro-batches that ask for it.
//!
//! Weights do not change within a batch. So its rows go to the GPU in *windows* of many
//! micro-batches, and one window is computed and read back while the sums of the one before travel.

use std::collections::VecDeque;

use super::device_state::DeviceState;
use crate::Error;
use crate::kernel::step::Step;
use crate::kernel::traits::Partials;

pub(super) struct Lookahead {
    batch: usize,
    window: usize,
    /// The rows handed out since the weights last changed.
    handed_out: usize,
    /// The rows that were submitted and are still to be handed out.
    expected: VecDeque<u32>,
    under_way: bool,
    /// The window that has arrived, and how many of its values are used up.
    arrived: Vec<f32>,
    used: usize,
}

impl Lookahead {
    pub(super) fn new(batch: usize, window: usize) -> Self {
        Self {
            batch,
            window,
            handed_out: 0,
            expected: VecDeque::new(),
            under_way: false,
            arrived: Vec::new(),
            used: 0,
        }
    }

    /// Forgets all that was computed ahead, since the weights are about to change.
    pub(super) fn reset(&mut self, gpu: &mut DeviceState) -> Result<(), Error> {
        if std::mem::take(&mut self.under_way) {
            gpu.finish_forward(&mut self.arrived)?;
        }
        self.expected.clear();
        (self.handed_out, self.used) = (0, self.arrived.len());
        Ok(())
    }

    pub(super) fn forward(
        &mut self,
        gpu: &mut DeviceState,
        upcoming: &[u32],
        step: &Step,
        out: &mut Partials<'_>,
    ) -> Result<(), Error> {
        let rows = out.norms.len();
        let outputs = out.live.len() / rows.max(1);
        let mut pairs = self.expected.iter().zip(&upcoming[..rows]);
        if pairs.any(|(expected, row)| expected != row) {
            self.reset(gpu)?;
        }
        for place in 0..rows {
            if self.used == self.arrived.len() {
                self.submit(gpu, &upcoming[place..], step);
                gpu.finish_forward(&mut self.arrived)?;
                (self.under_way, self.used) = (false, 0);
                self.submit(gpu, &upcoming[place..], step);
            }
            let values = &self.arrived[self.used..][..Partials::per_row(outputs)];
            out.live[place * outputs..][..outputs].copy_from_slice(&values[..outputs]);
            out.snapshot[place * outputs..][..outputs]
                .copy_from_slice(&values[outputs..2 * outputs]);
            out.norms[place] = values[2 * outputs];
            self.used += values.len();
            self.handed_out += 1;
            self.expected.pop_front();
        }
        Ok(())
    }

    /// Starts on the next window, unless one is under way or the batch has no more rows.
    fn submit(&mut self, gpu: &mut DeviceState, upcoming: &[u32], step: &Step) {
        let (end, window) = match self.batch.saturating_sub(self.handed_out) {
            // More than a batch without a step: all rows are being scored.
            0 => (upcoming.len(), gpu.window),
            left => (upcoming.len().min(left), gpu.window.min(self.window)),
        };
        let start = self.expected.len();
        if !self.under_way && start < end {
            let rows = &upcoming[start..end.min(start + window)];
            gpu.start_forward(rows, step);
            self.expected.extend(rows);
            self.under_way = true;
        }
    }
}
