//! The products with a sparse shard.

use wiresum_data::SparseMatrix;

use super::matrix::{DesignMatrix, Power};
use crate::linalg::add_multiple;

#[inline(always)]
pub(super) fn forward(
    design: &DesignMatrix<'_>,
    matrix: &SparseMatrix,
    power: Power,
    of_columns: &[f64],
    of_rows: &mut [f64],
) {
    let outputs = design.outputs;
    for (row, sums) in of_rows.chunks_exact_mut(outputs).enumerate() {
        let entries = design.entries(matrix, row, power);
        if let [sum] = sums {
            let terms = entries.map(|(column, value)| value * of_columns[column]);
            *sum = terms.sum();
            continue;
        }
        for (column, value) in entries {
            add_multiple(sums, value, &of_columns[column * outputs..]);
        }
    }
}

#[inline(always)]
pub(super) fn backward(
    design: &DesignMatrix<'_>,
    matrix: &SparseMatrix,
    power: Power,
    of_rows: &[f64],
    of_columns: &mut [f64],
) {
    let outputs = design.outputs;
    for (row, terms) in of_rows.chunks_exact(outputs).enumerate() {
        let entries = design.entries(matrix, row, power);
        if let [term] = terms {
            entries.for_each(|(column, value)| of_columns[column] += value * term);
            continue;
        }
        for (column, value) in entries {
            add_multiple(&mut of_columns[column * outputs..], value, terms);
        }
    }
}
