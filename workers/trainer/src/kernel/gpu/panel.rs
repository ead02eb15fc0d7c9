//! A shard on the GPU, cut by columns into *panels* of which every buffer fits one binding.
//!
//! Panels are to a GPU what shards are to a job: their scores add up, and each steps on its own.

use std::ops::Range;

use wgpu::Buffer;
use wiresum_data::{DenseMatrix, PackedMatrix};

use super::context::GpuContext;
use crate::Error;
use crate::kernel::sparse::columns::Rows;
use crate::kernel::weight_table::*;
use crate::memory::filled;

/// Columns times lanes. This keeps workgroup counts, and the turns of any loop, below 65,535.
const MAX_WIDTH: usize = 1 << 21;
/// A row is shared out to at most this many workgroups.
const MAX_DENSE_SEGMENTS: usize = 256;
const MAX_SPARSE_SEGMENTS: usize = 16;
/// The values of a row that are worth a workgroup, with one output and with many.
const SEGMENT: [usize; 2] = [1024, 128];

pub(super) struct Panel {
    /// Numbered as in the table.
    pub columns: Range<usize>,
    pub segments: usize,
    /// Dense only.
    pub segment_length: usize,
    /// Sparse only. The centres count as a row.
    pub longest_row: usize,
    pub state: Buffer,
    /// The bindings from 4 on.
    pub data: Vec<Buffer>,
    /// Whether a column's quads lie together, as against those of an output.
    records: bool,
}

/// The outputs that neighbouring threads of a sparse shader share out.
pub(super) fn lanes(outputs: usize) -> usize {
    outputs.next_power_of_two().min(16)
}

/// The most columns whose state fits a buffer.
fn widest(context: &GpuContext, outputs: usize) -> usize {
    (context.most_words / field(outputs, 0)).min(MAX_WIDTH / lanes(outputs))
}

fn check_height(context: &GpuContext, rows: usize, most: usize) -> Result<(), Error> {
    if rows <= most {
        return Ok(());
    }
    Err(context.error(&format!(
        "takes at most {most} rows, but the data has {rows}; give --device cpu"
    )))
}

pub(super) fn dense(
    context: &GpuContext,
    matrix: &DenseMatrix,
    outputs: usize,
) -> Result<Vec<Panel>, Error> {
    let rows = matrix.rows();
    check_height(context, rows, context.most_words)?;
    let upload = |columns: Range<usize>| {
        let values = context.storage(rows * columns.len())?;
        let words = (0..rows).flat_map(|row| &matrix.row(row)[columns.clone()]);
        context.upload(&values, words.map(|value| value.to_bits()))?;
        Ok(values)
    };
    let fitting = context.most_words / rows;
    dense_panels(context, matrix.columns(), fitting, outputs, upload)
}

/// Lays the codes out as `dense.wgsl` describes.
pub(super) fn packed(
    context: &GpuContext,
    matrix: &PackedMatrix,
    outputs: usize,
) -> Result<Vec<Panel>, Error> {
    let (rows, bits) = (matrix.rows(), matrix.width());
    let per_word = 32 / bits;
    check_height(context, rows, context.most_words - 2 * per_word)?;
    let upload = |columns: Range<usize>| {
        let values =
            context.storage(2 * columns.len() + rows * columns.len().div_ceil(per_word))?;
        let grids = matrix.grids()[columns.clone()].iter();
        let grids = grids.flat_map(|grid| [grid.low, grid.step].map(|end| (end as f32).to_bits()));
        let word = |row, first: usize| {
            let codes = (first..columns.end.min(first + per_word)).rev();
            codes.fold(0, |word, column| {
                word << bits | u32::from(matrix.code(row, column))
            })
        };
        let row = |row| (columns.clone().step_by(per_word)).map(move |first| word(row, first));
        context.upload(&values, grids.chain((0..rows).flat_map(row)))?;
        Ok(values)
    };
    let fitting = context.most_words / (rows + 2 * per_word) * per_word;
    dense_panels(context, matrix.columns(), fitting, outputs, upload)
}

/// Cuts columns into even panels. The values of `fitting` columns fit a buffer.
fn dense_panels(
    context: &GpuContext,
    columns: usize,
    fitting: usize,
    outputs: usize,
    upload: impl Fn(Range<usize>) -> Result<Buffer, Error>,
) -> Result<Vec<Panel>, Error> {
    let count = columns.div_ceil(widest(context, outputs).min(fitting));
    let panel = |number: usize| {
        let columns = columns * number / count..columns * (number + 1) / count;
        let width = columns.len();
        let segment_length = SEGMENT[usize::from(outputs > 1)]
            .max(width.div_ceil(MAX_DENSE_SEGMENTS))
            .next_multiple_of(64);
        Ok(Panel {
            data: vec![upload(columns.clone())?],
            columns,
            segments: width.div_ceil(segment_length),
            segment_length,
            longest_row: width,
            state: context.storage(width * field(outputs, 0))?,
            records: false,
        })
    };
    (0..count).map(panel).collect()
}

pub(super) fn sparse(
    context: &GpuContext,
    rows: &Rows<'_>,
    height: usize,
    table: &WeightTable,
) -> Result<Vec<Panel>, Error> {
    let most_entries = context.most_words / 2;
    check_height(context, height, most_entries - 2)?;
    let common: Vec<_> = table.centred.iter().map(|centred| centred.column).collect();
    let mut counts = filled(table.columns, 0_u32)?;
    let used = (0..height as u32).flat_map(|row| rows.get(row).columns);
    used.chain(&common)
        .for_each(|&column| counts[column as usize] += 1);

    // The shaders take the centres' values from the state.
    let unread = vec![0.0; common.len()];
    let all_rows = (0..height as u32)
        .map(|row| (rows.get(row).columns, rows.get(row).values))
        .chain([(&*common, &*unread)]);
    let (mut panels, mut start) = (Vec::new(), 0);
    while start < table.columns {
        let mut entries = 0;
        let candidates = counts[start..].iter().take(widest(context, table.outputs));
        let fitting = candidates.take_while(|&&count| {
            entries += count as usize;
            entries <= most_entries
        });
        let columns = start..start + fitting.count();
        start = columns.end;
        panels.push(sparse_panel(
            context,
            all_rows.clone(),
            columns,
            table.outputs,
        )?);
    }
    Ok(panels)
}

fn sparse_panel<'a>(
    context: &GpuContext,
    rows: impl Iterator<Item = (&'a [u32], &'a [f32])> + Clone,
    columns: Range<usize>,
    outputs: usize,
) -> Result<Panel, Error> {
    let (start, end, width) = (columns.start as u32, columns.end as u32, columns.len());
    let rows = rows.map(|(indices, values)| {
        let [from, to] = [start, end].map(|edge| indices.partition_point(|&index| index < edge));
        indices[from..to].iter().zip(&values[from..to])
    });
    let (mut ends, mut stored, mut longest_row) = (vec![0], 0, 0);
    for row in rows.clone() {
        stored += row.len();
        longest_row = longest_row.max(row.len());
        ends.push(stored as u32);
    }
    let (entries, offsets) = (context.storage(2 * stored)?, context.storage(ends.len())?);
    let pairs = rows.flatten();
    let words = pairs.flat_map(|(index, value)| [index - start, value.to_bits()]);
    context.upload(&entries, words)?;
    context.upload(&offsets, ends.into_iter())?;
    let gradients = context.storage(2 * width * outputs)?;
    let marks = context.storage(2 + 2 * width)?;
    let segments = longest_row.div_ceil(SEGMENT[usize::from(outputs > 1)]);
    Ok(Panel {
        columns,
        segments: segments.clamp(1, MAX_SPARSE_SEGMENTS),
        segment_length: 0,
        longest_row,
        state: context.storage(width * field(outputs, 0))?,
        data: vec![entries, offsets, gradients, marks],
        records: true,
    })
}

impl Panel {
    /// The buffer in which batches leave their stamps, if the panel is sparse.
    pub(super) fn marks(&self) -> Option<&Buffer> {
        self.data.get(3)
    }

    /// The column of a quad of the state, and its output unless it describes the column.
    fn locate(&self, quad: usize, outputs: usize) -> (usize, Option<usize>) {
        let (column, plane) = match self.records {
            true => (quad / (outputs + 1), quad % (outputs + 1)),
            false => (quad % self.columns.len(), quad / self.columns.len()),
        };
        (self.columns.start + column, plane.checked_sub(1))
    }

    pub(super) fn upload(&self, context: &GpuContext, table: &WeightTable) -> Result<(), Error> {
        let quad = |quad| {
            let (column, output) = self.locate(quad, table.outputs);
            let fields = output.map_or([ORIGIN, SHIFT, SCALE, SPAN], |output| {
                [LIVE, SNAPSHOT, BATCH_GRADIENT, MEAN_GRADIENT].map(|which| field(output, which))
            });
            fields.map(|field| table.get(column, field).to_bits())
        };
        let quads = 0..self.columns.len() * (table.outputs + 1);
        context.upload(&self.state, quads.flat_map(quad))
    }

    /// Copies what steps change.
    pub(super) fn download(
        &self,
        context: &GpuContext,
        table: &mut WeightTable,
    ) -> Result<(), Error> {
        context.download(&self.state, |first_word, values| {
            for (quad, &[live, _, _, mean]) in (first_word / 4..).zip(values.as_chunks().0) {
                if let (column, Some(output)) = self.locate(quad, table.outputs) {
                    *table.at(column, field(output, LIVE)) = live;
                    *table.at(column, field(output, MEAN_GRADIENT)) = mean;
                }
            }
        })
    }
}
