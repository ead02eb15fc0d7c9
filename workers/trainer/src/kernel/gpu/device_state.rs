//! A shard and its weights as they stay on the GPU, and the passes over them.
//!
//! A step is only recorded. It is submitted with the next forward pass, so a batch usually costs
//! one submission and one wait.

use wgpu::{BindGroup, Buffer, CommandEncoder};

use super::context::GpuContext;
use super::panel::Panel;
use super::program::bind;
use super::shaders::{BATCH_AT, DispatchArgs, Shaders, Storage};
use crate::Error;
use crate::kernel::step::Step;
use crate::kernel::traits::Partials;
use crate::kernel::weight_table::WeightTable;

/// The most words of a forward pass's shares, and of its partials.
const MAX_SHARES: usize = 1 << 24;
const MAX_PARTIALS: usize = 1 << 21;
/// Stamps have 24 bits.
const LAST_STAMP: u32 = (1 << 24) - 1;
/// The most rows whose terms fit the sparse shaders' 64-bit sums.
const MAX_BATCH: usize = (1 << 26) - 1;

pub(super) struct DeviceState {
    shaders: Shaders,
    panels: Vec<(Panel, BindGroup)>,
    outputs: usize,
    /// The number of the row of centres that follows the rows of a sparse shard.
    centres_row: Option<u32>,
    /// The most rows of a forward pass, without the centres.
    pub window: usize,
    input: Buffer,
    partials: Buffer,
    readback: Buffer,
    /// The rows of the forward pass under way, with the centres.
    forward_rows: Vec<u32>,
    /// A record for each row of the batch so far, as `common.wgsl` describes.
    records: Vec<u32>,
    recorded_step: Option<CommandEncoder>,
    pub stamp: u32,
    /// Last, so that it outlives the rest.
    pub context: GpuContext,
}

impl DeviceState {
    pub(super) fn new(
        context: GpuContext,
        panels: Vec<Panel>,
        storage: Storage,
        outputs: usize,
        batch: usize,
    ) -> Result<Self, Error> {
        let most_rows = ((context.most_words - BATCH_AT) / (outputs + 2)).min(MAX_BATCH) - 1;
        if batch > most_rows {
            return Err(context.error(&format!(
                "takes at most {most_rows} rows in a batch of this model, not {batch}; \
                 give a smaller --batch"
            )));
        }
        let per_row = Partials::per_row(outputs);
        let segments = panels.iter().map(|panel| panel.segments).max().unwrap_or(1);
        let rows = (MAX_SHARES.min(context.most_words) / (segments * per_row))
            .min(MAX_PARTIALS / per_row)
            .clamp(2, BATCH_AT);
        let record_words = (batch + 1) * (outputs + 2);
        let input = context.storage(BATCH_AT + record_words)?;
        let shares = context.storage(segments * rows * per_row)?;
        let partials = context.storage(rows * per_row)?;
        let shaders = Shaders::compile(&context, storage, outputs)?;
        let bound = panels.into_iter().map(|panel| {
            let shared = [&panel.state, &input, &shares, &partials];
            let bindings = bind(
                &context,
                &shaders.layout,
                shared.into_iter().chain(&panel.data),
            );
            (panel, bindings)
        });
        Ok(Self {
            panels: bound.collect(),
            shaders,
            outputs,
            centres_row: match storage {
                Storage::Dense { .. } => None,
                Storage::Sparse { centres_row } => Some(centres_row),
            },
            window: rows - 1,
            input,
            partials,
            readback: context.readback(rows * per_row)?,
            forward_rows: Vec::with_capacity(rows),
            records: Vec::with_capacity(record_words),
            recorded_step: None,
            stamp: 0,
            context,
        })
    }

    fn call(&self, step: &Step) -> DispatchArgs {
        let mut call = DispatchArgs::new(step);
        call.centres_row = self.centres_row.unwrap_or(0);
        call.stamp = self.stamp;
        call
    }

    /// Submits a forward pass. [`finish_forward`](Self::finish_forward) comes before the next.
    pub(super) fn start_forward(&mut self, rows: &[u32], step: &Step) {
        self.forward_rows.clear();
        self.forward_rows
            .extend(rows.iter().chain(&self.centres_row));
        self.context.write(&self.input, 0, &self.forward_rows);
        let (call, rows) = (self.call(step), self.forward_rows.len());
        let mut commands = (self.recorded_step.take()).unwrap_or_else(|| self.context.encoder());
        let mut pass = commands.begin_compute_pass(&Default::default());
        for (number, (panel, bindings)) in self.panels.iter().enumerate() {
            pass.set_bind_group(0, bindings, &[]);
            self.shaders
                .forward(&mut pass, panel, call, rows, number > 0);
        }
        drop(pass);
        let words = 0..rows * Partials::per_row(self.outputs);
        self.context
            .start_reading(commands, &self.partials, words, &self.readback);
    }

    /// Replaces `values` by the live scores, the snapshot's and the norm of each row in turn.
    pub(super) fn finish_forward(&mut self, values: &mut Vec<f32>) -> Result<(), Error> {
        let per_row = Partials::per_row(self.outputs);
        let words = self.forward_rows.len() * per_row;
        values.clear();
        self.context
            .finish_reading(&self.readback, words, |read| values.extend_from_slice(read))?;
        if self.centres_row.is_some() {
            let (rows, centres) = values.split_at_mut(words - per_row);
            for (value, centre) in rows.iter_mut().zip(centres.iter().cycle()) {
                *value -= centre;
            }
            values.truncate(words - per_row);
        }
        Ok(())
    }

    /// Keeps a row and its changes for the batch's backward pass.
    pub(super) fn add_row(&mut self, row: u32, changes: impl Iterator<Item = f32> + Clone) {
        // As bits, a NaN is the largest.
        let largest = changes.clone().map(|change| change.abs().to_bits()).max();
        self.records.extend([row, largest.unwrap_or(0)]);
        self.records.extend(changes.map(f32::to_bits));
    }

    /// Records the backward pass of the rows that were added, and the step.
    pub(super) fn step(&mut self, step: &Step, span: usize, change_sums: &[f64]) {
        self.submit_step();
        if let Some(centres) = self.centres_row {
            let sums = change_sums[..self.outputs].iter();
            self.add_row(centres, sums.map(|&sum| -sum as f32));
        }
        let mut commands = self.context.encoder();
        if self.stamp == LAST_STAMP {
            self.stamp = 0;
            for marks in self.panels.iter().filter_map(|(panel, _)| panel.marks()) {
                commands.clear_buffer(marks, 0, None);
            }
        }
        self.stamp += 1;
        self.context.write(&self.input, BATCH_AT, &self.records);
        let (mut call, rows) = (self.call(step), self.records.len() / (self.outputs + 2));
        call.span = span as f32;
        self.records.clear();
        let mut pass = commands.begin_compute_pass(&Default::default());
        for (panel, bindings) in &self.panels {
            pass.set_bind_group(0, bindings, &[]);
            self.shaders.backward(&mut pass, panel, call, rows);
        }
        drop(pass);
        self.recorded_step = Some(commands);
    }

    fn submit_step(&mut self) {
        if let Some(commands) = self.recorded_step.take() {
            self.context.queue.submit([commands.finish()]);
        }
    }

    pub(super) fn upload(&self, table: &WeightTable) -> Result<(), Error> {
        (self.panels.iter()).try_for_each(|(panel, _)| panel.upload(&self.context, table))
    }

    pub(super) fn download(&mut self, table: &mut WeightTable) -> Result<(), Error> {
        self.submit_step();
        (self.panels.iter()).try_for_each(|(panel, _)| panel.download(&self.context, table))
    }
}
