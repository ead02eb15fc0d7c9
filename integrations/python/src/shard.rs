//! One rank's columns of a data set, copied into the trainer's layout.

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use wiresum_data::{DenseBuilder, MAX_FEATURES, RowSink, SparseBuilder, tolerance_for};

use crate::array::{Array, Kind};
use crate::error::usage;

#[pyclass(frozen, module = "wiresum._native")]
pub(crate) struct Shard(pub(crate) wiresum_data::Shard);

/// How many values all ranks store together, and the error that rounding one to `f32` may leave.
type Rounding = (u64, f64);

#[pymethods]
impl Shard {
    /// `blocks` yields the rows in order, some at a time, as `float32` or `float64`.
    #[staticmethod]
    fn dense(
        first: usize,
        rows: usize,
        columns: usize,
        blocks: &Bound<'_, PyAny>,
        rounding: Rounding,
    ) -> PyResult<Shard> {
        check_width(first, columns)?;
        let fill = DenseBuilder::new(rows, columns, tolerance_for(rounding.0, rounding.1));
        let mut fill = fill.ok_or_else(no_memory)?;
        for block in blocks.try_iter()? {
            let block = Array::readable(&block?)?;
            let values = Values::of(&block)?;
            for row in 0..block.len() / columns.max(1) {
                match values {
                    Values::F32(values) => fill.run(0, &values[row * columns..][..columns]),
                    Values::F64(values) => fill.run_f64(0, &values[row * columns..][..columns]),
                }
                if fill.end_row().is_break() {
                    return Err(usage(format!("X has more than {rows} rows")));
                }
            }
        }
        fill.finish(first).map(Shard).ok_or_else(no_memory)
    }

    /// From compressed sparse rows: `uint64` offsets, rising `uint32` indices and floats.
    #[staticmethod]
    fn sparse(
        first: usize,
        columns: usize,
        offsets: &Bound<'_, PyAny>,
        indices: &Bound<'_, PyAny>,
        values: &Bound<'_, PyAny>,
        rounding: Rounding,
    ) -> PyResult<Shard> {
        check_width(first, columns)?;
        let offsets = Array::of_kind(offsets, Kind::U64)?;
        let indices = Array::of_kind(indices, Kind::U32)?;
        let values = Array::readable(values)?;
        let (count, indices, values) = (
            values.len(),
            indices.elements::<u32>(),
            Values::of(&values)?,
        );
        let spans = offsets.elements::<u64>().windows(2);
        let tolerance = tolerance_for(rounding.0, rounding.1);
        let fill = SparseBuilder::new(spans.len(), columns, count, count, tolerance);
        let mut fill = fill.ok_or_else(no_memory)?;
        for (row, span) in spans.enumerate() {
            let span = span[0] as usize..span[1] as usize;
            let is_sound = |indices: &&[u32]| {
                span.end <= count
                    && indices.is_sorted_by(|a, b| a < b)
                    && indices.last().is_none_or(|&last| (last as usize) < columns)
            };
            let bad = || usage(format!("row {row} of the sparse matrix has bad indices"));
            let own = indices.get(span.clone()).filter(is_sound).ok_or_else(bad)?;
            for (&column, at) in own.iter().zip(span) {
                fill.value(column as usize, values.get(at));
            }
            if fill.end_row().is_break() {
                return Err(bad());
            }
        }
        fill.finish(first).map(Shard).ok_or_else(no_memory)
    }
}

/// Floats that are finite as `f32`s.
#[derive(Clone, Copy)]
enum Values<'a> {
    F32(&'a [f32]),
    F64(&'a [f64]),
}

impl Values<'_> {
    fn of(array: &Array) -> PyResult<Values<'_>> {
        // With no early exit, the pass is vectorised.
        fn are_finite(values: impl Iterator<Item = f32>) -> bool {
            values.fold(true, |all, value| all & value.is_finite())
        }
        match array.kind {
            Kind::F32 if are_finite(array.elements().iter().copied()) => {
                Ok(Values::F32(array.elements()))
            }
            Kind::F64 if are_finite(array.elements::<f64>().iter().map(|&it| it as f32)) => {
                Ok(Values::F64(array.elements()))
            }
            Kind::F32 | Kind::F64 => Err(usage(
                "X has a value that is too large for float32; scale that feature",
            )),
            _ => Err(usage("X must hold float32 or float64")),
        }
    }

    fn get(self, at: usize) -> f64 {
        match self {
            Values::F32(values) => values[at].into(),
            Values::F64(values) => values[at],
        }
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

fn no_memory() -> PyErr {
    PyMemoryError::new_err("no room for a copy of this rank's columns")
}
