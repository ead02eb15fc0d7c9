//! One rank's columns of a data set, copied into the trainer's layout.

use std::collections::TryReserveError;

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use wiresum_data::{DenseMatrix, MAX_FEATURES, SparseMatrix};

use crate::array::{Array, Kind};
use crate::error::usage;

#[pyclass(frozen, module = "wiresum._native")]
pub(crate) struct Shard(pub(crate) wiresum_data::Shard);

#[pymethods]
impl Shard {
    /// `blocks` yields the rows in order, some at a time, as `float32`.
    #[staticmethod]
    fn dense(
        first: usize,
        rows: usize,
        columns: usize,
        blocks: &Bound<'_, PyAny>,
    ) -> PyResult<Shard> {
        check_width(first, columns)?;
        let mut matrix = DenseMatrix::zeros(rows, columns).map_err(no_memory)?;
        let mut places = 0..rows;
        for block in blocks.try_iter()? {
            let block = Array::of_kind(&block?, Kind::F32)?;
            for (values, row) in finite(&block)?
                .chunks_exact(columns.max(1))
                .zip(&mut places)
            {
                matrix.row_mut(row).copy_from_slice(values);
            }
        }
        Ok(Shard(wiresum_data::Shard::new(first, matrix)))
    }

    /// From compressed sparse rows: `uint64` offsets, rising `uint32` indices and `float32` values.
    #[staticmethod]
    fn sparse(
        first: usize,
        columns: usize,
        offsets: &Bound<'_, PyAny>,
        indices: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
    ) -> PyResult<Shard> {
        check_width(first, columns)?;
        let offsets = Array::of_kind(offsets, Kind::U64)?;
        let indices = Array::of_kind(indices, Kind::U32)?;
        let values = Array::of_kind(values, Kind::F32)?;
        let (indices, values) = (indices.elements::<u32>(), finite(&values)?);
        let spans = offsets.elements::<u64>().windows(2);
        let matrix = SparseMatrix::with_capacity(spans.len(), columns, values.len());
        let mut matrix = matrix.map_err(no_memory)?;
        for (row, span) in spans.enumerate() {
            let span = span[0] as usize..span[1] as usize;
            let in_order = |indices: &&[u32]| {
                indices.is_sorted_by(|a, b| a < b)
                    && indices.last().is_none_or(|&last| (last as usize) < columns)
            };
            let entries = indices
                .get(span.clone())
                .filter(in_order)
                .zip(values.get(span));
            let (indices, values) = entries
                .ok_or_else(|| usage(format!("row {row} of the sparse matrix has bad indices")))?;
            matrix.push_row(indices.iter().copied().zip(values.iter().copied()));
        }
        Ok(Shard(wiresum_data::Shard::new(first, matrix)))
    }
}

fn check_width(first: usize, columns: usize) -> PyResult<()> {
    match first.saturating_add(columns) {
        ..=MAX_FEATURES => Ok(()),
        _ => Err(usage(format!(
            "X has more than {MAX_FEATURES} features, which is the limit"
        ))),
    }
}

fn finite(array: &Array) -> PyResult<&[f32]> {
    let values = array.elements::<f32>();
    // With no early exit, the pass is vectorised.
    match values
        .iter()
        .fold(true, |all, value| all & value.is_finite())
    {
        true => Ok(values),
        false => Err(usage(
            "X has a value that is too large for float32; scale that feature",
        )),
    }
}

fn no_memory(error: TryReserveError) -> PyErr {
    PyMemoryError::new_err(format!(
        "no room for a copy of this rank's columns: {error}"
    ))
}
