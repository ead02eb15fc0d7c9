//! The design matrix on a GPU that has `f64`, cut into blocks of which every buffer fits a binding.

use std::ops::Range;

use wgpu::{BindGroup, BindGroupLayout, Buffer, ComputePipeline};
use wiresum_data::Matrix;
use zerocopy::{Immutable, IntoBytes};

use super::context::GpuContext;
use super::program::{Program, bind, dispatch};
use crate::Error;
use crate::kernel::design::{DesignMatrix, Operator, Power};
use crate::linalg::cut;

const THREADS: usize = 64;
/// The most workgroups along one axis.
const GRID: usize = 1 << 15;
/// The most rows or columns of a block, which keeps the turns of any loop below 65,535.
const MAX_SIDE: usize = 1 << 20;
/// The same for a segment of the rows.
const MAX_SEGMENT: usize = 1 << 15;
const MIN_SEGMENT: usize = 64;
/// The rows of a dense block are cut into segments until there are about this many sums.
const BUSY_SUMS: usize = 1 << 18;

/// The arguments of a dispatch.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
struct DispatchArgs {
    lines: u32,
    span: u32,
    segment_length: u32,
    squared: u32,
}

/// One product with one block, which adds to some *lines* of the result from a *span* of the input.
struct Product {
    lines: Range<usize>,
    span: Range<usize>,
    /// Set where the lines are the columns of a dense block.
    segment_length: Option<usize>,
    bindings: BindGroup,
}

pub(crate) struct GpuOperator {
    outputs: usize,
    /// The floats that add up to one value.
    words: usize,
    forward: Vec<Product>,
    backward: Vec<Product>,
    layout: BindGroupLayout,
    along: ComputePipeline,
    across: ComputePipeline,
    input: Buffer,
    output: Buffer,
    readback: Buffer,
    /// Last, so that it outlives the rest.
    context: GpuContext,
}

impl GpuOperator {
    /// `None` if the GPU has no `f64`, or the shard is packed and would grow there.
    pub(crate) fn new(
        gpu_rank: usize,
        design: &DesignMatrix<'_>,
        outputs: usize,
    ) -> Result<Option<Self>, Error> {
        if matches!(design.shard().matrix, Matrix::Packed(_)) {
            return Ok(None);
        }
        let context = GpuContext::open(gpu_rank)?;
        let has_f64 = context.has_f64();
        has_f64
            .then(|| Self::on(context, design, outputs))
            .transpose()
    }

    pub(super) fn on(
        context: GpuContext,
        design: &DesignMatrix<'_>,
        outputs: usize,
    ) -> Result<Self, Error> {
        context.check_outputs(outputs)?;
        let sparse = matches!(design.shard().matrix, Matrix::Sparse(_));
        let words = if design.fits_f32() { 1 } else { 2 };
        let side = (context.most_words / 2 / outputs).min(MAX_SIDE);
        let lines = (design.rows().max(design.columns()))
            .max(BUSY_SUMS / outputs)
            .min(side);
        let constants = [
            ("OUTPUTS", outputs),
            ("WORDS", words),
            ("SPARSE", sparse.into()),
            ("THREADS", THREADS),
            ("GRID", GRID),
        ];
        let read_only = [true, false, true, true, true];
        let source = include_str!("operator.wgsl");
        let program = Program::compile::<DispatchArgs>(&context, &constants, source, &read_only);
        let mut this = Self {
            outputs,
            words,
            forward: Vec::new(),
            backward: Vec::new(),
            along: program.pipeline("along"),
            across: program.pipeline("across"),
            layout: program.layout,
            input: context.storage(2 * lines * outputs)?,
            output: context.storage(2 * lines * outputs)?,
            readback: context.readback(2 * lines * outputs)?,
            context,
        };
        for columns in cut(design.columns(), side) {
            match sparse {
                true => this.add_sparse(design, columns, side)?,
                false => this.add_dense(design, columns, lines)?,
            }
        }
        Ok(this)
    }

    fn buffer(&self, length: usize, words: impl Iterator<Item = u32>) -> Result<Buffer, Error> {
        let buffer = self.context.storage(length)?;
        self.context.upload(&buffer, words).map(|()| buffer)
    }

    fn values(&self, count: usize, values: impl Iterator<Item = f64>) -> Result<Buffer, Error> {
        let split = |value: f64| [value as f32, (value - f64::from(value as f32)) as f32];
        let floats = values.flat_map(|value| split(value).into_iter().take(self.words));
        self.buffer(count * self.words, floats.map(f32::to_bits))
    }

    fn product(&self, lines: &Range<usize>, span: &Range<usize>, data: [&Buffer; 3]) -> Product {
        let buffers = [&self.input, &self.output].into_iter().chain(data);
        Product {
            lines: lines.clone(),
            span: span.clone(),
            segment_length: None,
            bindings: bind(&self.context, &self.layout, buffers),
        }
    }

    /// The shared buffers have room for `lines` lines.
    fn add_dense(
        &mut self,
        design: &DesignMatrix<'_>,
        columns: Range<usize>,
        lines: usize,
    ) -> Result<(), Error> {
        let segments = (lines.min(BUSY_SUMS / self.outputs) / columns.len()).clamp(1, GRID);
        let fitting = self.context.most_words / self.words / columns.len();
        let height = fitting.min(lines).min(segments * MAX_SEGMENT);
        for rows in cut(design.rows(), height) {
            let row = |row| columns.clone().map(move |column| design.value(row, column));
            let values = self.values(rows.len() * columns.len(), rows.clone().flat_map(row))?;
            let forward = self.product(&rows, &columns, [&values; 3]);
            self.forward.push(forward);
            let backward = Product {
                segment_length: Some(rows.len().div_ceil(segments).max(MIN_SEGMENT)),
                ..self.product(&columns, &rows, [&values; 3])
            };
            self.backward.push(backward);
        }
        Ok(())
    }

    /// Each block is stored twice, by rows and by columns, so that no two threads share a sum.
    fn add_sparse(
        &mut self,
        design: &DesignMatrix<'_>,
        columns: Range<usize>,
        side: usize,
    ) -> Result<(), Error> {
        // Leaves room for one more row. The host sorts a block, so it stays small there too.
        let full = (self.context.most_words / self.words - columns.len()).min(1 << 24);
        let (mut entries, mut start) = (Vec::new(), 0);
        for row in 0..design.rows() {
            design.for_each(row, |column, value| {
                if columns.contains(&column) {
                    entries.push(((row - start) as u32, (column - columns.start) as u32, value));
                }
            });
            let rows = start..row + 1;
            if entries.len() >= full || rows.len() == side || rows.end == design.rows() {
                let forward = self.compressed(&rows, &columns, &entries)?;
                self.forward.push(forward);
                for (row, column, _) in &mut entries {
                    std::mem::swap(row, column);
                }
                entries.sort_by_key(|&(column, ..)| column);
                let backward = self.compressed(&columns, &rows, &entries)?;
                self.backward.push(backward);
                entries.clear();
                start = rows.end;
            }
        }
        Ok(())
    }

    /// `entries` are a line, an index and a value each, in the order of the lines.
    fn compressed(
        &self,
        lines: &Range<usize>,
        span: &Range<usize>,
        entries: &[(u32, u32, f64)],
    ) -> Result<Product, Error> {
        let start = |line| entries.partition_point(|entry| entry.0 < line) as u32;
        let values = self.values(entries.len(), entries.iter().map(|entry| entry.2))?;
        let indices = self.buffer(entries.len(), entries.iter().map(|entry| entry.1))?;
        let offsets = self.buffer(lines.len() + 1, (0..=lines.len() as u32).map(start))?;
        Ok(self.product(lines, span, [&values, &indices, &offsets]))
    }

    fn run(
        &self,
        products: &[Product],
        power: Power,
        input: &[f64],
        result: &mut [f64],
    ) -> Result<(), Error> {
        let (context, outputs) = (&self.context, self.outputs);
        let numbers = |range: &Range<usize>| range.start * outputs..range.end * outputs;
        result.fill(0.0);
        for product in products {
            let (lines, span) = (product.lines.len(), product.span.len());
            let segments = (product.segment_length).map_or(1, |length| span.div_ceil(length));
            let (pipeline, x, y) = match product.segment_length {
                Some(_) => (&self.across, lines.div_ceil(THREADS), segments),
                None => (&self.along, lines.min(GRID), lines.div_ceil(GRID)),
            };
            let call = DispatchArgs {
                lines: lines as u32,
                span: span as u32,
                segment_length: product.segment_length.unwrap_or(0) as u32,
                squared: (power == Power::Squared).into(),
            };
            context.write(&self.input, 0, &input[numbers(&product.span)]);
            let mut commands = context.encoder();
            let mut pass = commands.begin_compute_pass(&Default::default());
            pass.set_bind_group(0, &product.bindings, &[]);
            dispatch(&mut pass, pipeline, call, [x, y, outputs.div_ceil(4)]);
            drop(pass);

            let sums = &mut result[numbers(&product.lines)];
            let words = 2 * segments * sums.len();
            context.start_reading(commands, &self.output, 0..words, &self.readback);
            context.finish_reading(&self.readback, words, |shares: &[f64]| {
                for shares in shares.chunks_exact(sums.len()) {
                    (sums.iter_mut().zip(shares)).for_each(|(sum, share)| *sum += share);
                }
            })?;
        }
        Ok(())
    }
}

impl Operator for GpuOperator {
    fn forward(&self, power: Power, of_columns: &[f64], of_rows: &mut [f64]) -> Result<(), Error> {
        self.run(&self.forward, power, of_columns, of_rows)
    }

    fn backward(&self, power: Power, of_rows: &[f64], of_columns: &mut [f64]) -> Result<(), Error> {
        self.run(&self.backward, power, of_rows, of_columns)
    }
}
