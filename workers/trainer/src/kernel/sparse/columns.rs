//! How often each column of a sparse shard is used, and what follows from that.

use std::borrow::Cow;

use wiresum_data::SparseMatrix;

use crate::Error;
use crate::kernel::simd::{Isa, prefetch};
use crate::kernel::weight_table::*;
use crate::memory::filled;

/// However small the batch, a column is common if one row in this many uses it.
const COMMON_EVERY: usize = 16;
/// A table this small stays in the cache.
const CACHED_BYTES: usize = 1 << 19;

/// A sparse matrix with its columns numbered as in its table.
pub(crate) struct Rows<'a> {
    matrix: &'a SparseMatrix,
    indices: Cow<'a, [u32]>,
}

/// A row's columns, each below the table's count, and as many values.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub columns: &'a [u32],
    pub values: &'a [f32],
}

impl Row<'_> {
    #[inline(always)]
    pub(crate) fn entries(self) -> impl Iterator<Item = (usize, f32)> {
        let columns = self.columns.iter().map(|&column| column as usize);
        columns.zip(self.values.iter().copied())
    }
}

impl Rows<'_> {
    #[inline(always)]
    pub(crate) fn get(&self, row: u32) -> Row<'_> {
        let offsets = self.matrix.offsets();
        let span = offsets[row as usize]..offsets[row as usize + 1];
        Row {
            columns: &self.indices[span.clone()],
            values: &self.matrix.values()[span],
        }
    }

    /// Fetches in three stages: where a row is, then its entries, then their columns' records.
    #[inline(always)]
    pub(crate) fn prefetch(&self, upcoming: &[u32], table: &WeightTable) {
        if let Some(&row) = upcoming.get(12) {
            prefetch(self.matrix.offsets().as_ptr().wrapping_add(row as usize));
        }
        if let Some(&row) = upcoming.get(6) {
            let Row { columns, values } = self.get(row);
            for at in (0..columns.len() + 15).step_by(16) {
                prefetch(columns.as_ptr().wrapping_add(at));
                prefetch(values.as_ptr().wrapping_add(at));
            }
        }
        if let Some(&row) = upcoming
            .get(1)
            .filter(|_| size_of_val(table.values()) > CACHED_BYTES)
        {
            for &column in self.get(row).columns {
                prefetch(
                    table
                        .values()
                        .as_ptr()
                        .wrapping_add((column as usize).wrapping_mul(table.column_stride)),
                );
            }
        }
    }

    /// The bytes held beside the matrix.
    pub(crate) fn bytes(&self) -> usize {
        match &self.indices {
            Cow::Borrowed(_) => 0,
            Cow::Owned(indices) => size_of_val(indices.as_slice()),
        }
    }
}

/// How the rows of a data set use some columns.
pub(crate) struct ColumnUsage {
    /// The rows that use each column.
    pub counts: Vec<u32>,
    pub rows: usize,
    /// The most values in one row.
    pub longest: usize,
    /// More unused columns than this are left out of the table.
    pub most_unused: usize,
}

impl ColumnUsage {
    pub(crate) fn of(matrix: &SparseMatrix) -> Result<Self, Error> {
        let mut counts = filled(matrix.columns(), 0_u32)?;
        for &column in matrix.indices() {
            counts[column as usize] += 1;
        }
        let lengths = matrix.offsets().windows(2).map(|ends| ends[1] - ends[0]);
        Ok(Self {
            counts,
            rows: matrix.rows(),
            longest: lengths.max().unwrap_or(0),
            // Leaving them out must save more than a copy of the indices costs.
            most_unused: matrix.nonzeros() / 16,
        })
    }
}

/// Makes the table of a matrix, with each column marked as common or rare.
pub(crate) fn survey(
    isa: Isa,
    matrix: &SparseMatrix,
    usage: ColumnUsage,
    outputs: usize,
    batch: usize,
) -> Result<(Rows<'_>, WeightTable), Error> {
    let mut counts = usage.counts;
    let (indices, kept) = drop_unused(matrix, &mut counts, usage.most_unused)?;
    let rows = Rows { matrix, indices };
    let mut table = WeightTable::new(isa, Layout::Records, matrix.columns(), kept, outputs)?;

    let common = usage.rows.div_ceil(batch.max(COMMON_EVERY));
    for (column, &count) in (0..).zip(&counts) {
        if count as usize >= common {
            let centre = if count as usize == usage.rows {
                ORIGIN
            } else {
                SHIFT
            };
            table.centred.push(CentredColumn { column, centre });
        } else {
            // The mean number of rows from one batch that uses the column to the next.
            let span = usage.rows as f32 / count.max(1) as f32 + 0.5 * (batch - 1) as f32;
            *table.at(column as usize, SPAN) = span;
        }
    }
    for (column, value) in (0..matrix.rows().min(1)).flat_map(|_| rows.get(0).entries()) {
        if counts[column] as usize == usage.rows {
            *table.at(column, ORIGIN) = value;
        }
    }
    Ok((rows, table))
}

/// The renumbered indices, and the old number of each column if any were dropped.
type Renumbered<'a> = (Cow<'a, [u32]>, Option<Vec<u32>>);

/// Leaves out the columns that no row uses, if there are more than `most`.
pub(crate) fn drop_unused<'a>(
    matrix: &'a SparseMatrix,
    counts: &mut Vec<u32>,
    most: usize,
) -> Result<Renumbered<'a>, Error> {
    let unused = counts.iter().filter(|&&count| count == 0).count();
    if unused <= most {
        return Ok((Cow::Borrowed(matrix.indices()), None));
    }
    let mut numbers = std::mem::take(counts);
    let mut kept = Vec::with_capacity(numbers.len() - unused);
    counts.reserve_exact(numbers.len() - unused);
    for (column, entry) in (0..).zip(&mut numbers).filter(|(_, count)| **count > 0) {
        counts.push(std::mem::replace(entry, kept.len() as u32));
        kept.push(column);
    }
    let mut indices = filled(matrix.nonzeros(), 0)?;
    for (new, &old) in indices.iter_mut().zip(matrix.indices()) {
        *new = numbers[old as usize];
    }
    Ok((Cow::Owned(indices), Some(kept)))
}
