//! Writing a data set for external trainers to load.

use std::io::{self, Write};
use std::path::Path;

use serde_json::json;
use wiresum_bench_common::files::{self, FileError};
use wiresum_data::Matrix;
use wiresum_trainer::Targets;

use crate::compare::problem::{Problem, target};

/// From this share of non-zeros on, they get a dense array, on which BLAS is faster.
const DENSE_FROM: f64 = 0.15;

/// Writes the arrays that `problem.py` reads.
pub(crate) fn export(problem: &Problem<'_>, nonzeros: u64, folder: &Path) -> Result<(), FileError> {
    let matrix = problem.matrix;
    let (rows, features) = (matrix.rows(), matrix.columns());
    let dense = nonzeros as f64 >= DENSE_FROM * rows as f64 * features as f64;
    let dataset = json!({
        "model": problem.family.name(),
        "l2": problem.l2,
        "rows": rows,
        "features": features,
        "outputs": problem.outputs(),
        "dense": dense,
    });
    files::write_json(&folder.join("problem.json"), &dataset)?;
    let array = |name: &str, fill: &mut dyn FnMut(usize, &mut Vec<u8>)| {
        files::write_with(&folder.join(name), |file| by_row(file, rows, fill))
    };
    array("targets", &mut |row, bytes| {
        bytes.extend(target(problem.targets, row).to_ne_bytes());
    })?;
    if dense {
        return array("values", &mut |row, bytes| {
            bytes.resize(4 * features, 0);
            let cells = bytes.as_chunks_mut().0;
            matrix.for_each_nonzero(row, |column, value| cells[column] = value.to_ne_bytes());
        });
    }
    array("values", &mut |row, bytes| {
        matrix.for_each_nonzero(row, |_, value| bytes.extend(value.to_ne_bytes()));
    })?;
    array("indices", &mut |row, bytes| {
        matrix.for_each_nonzero(row, |at, _| bytes.extend((at as i32).to_ne_bytes()));
    })?;
    let mut end = 0_i64;
    array("offsets", &mut |row, bytes| {
        if row == 0 {
            bytes.extend(end.to_ne_bytes());
        }
        matrix.for_each_nonzero(row, |_, _| end += 1);
        bytes.extend(end.to_ne_bytes());
    })
}

/// Writes LIBSVM text, with the six decimals that scaled public sets tend to have.
pub(crate) fn write_libsvm(
    matrix: &Matrix,
    targets: &Targets,
    path: &Path,
) -> Result<(), FileError> {
    let mut line = |row: usize, text: &mut Vec<u8>| {
        // Writing to a vector cannot fail.
        let _ = write!(text, "{}", target(targets, row));
        matrix.for_each_nonzero(row, |column, value| {
            let _ = write!(text, " {}:{value:.6}", column + 1);
        });
        text.push(b'\n');
    };
    files::write_with(path, |file| by_row(file, matrix.rows(), &mut line))
}

fn by_row(
    file: &mut impl Write,
    rows: usize,
    fill: &mut dyn FnMut(usize, &mut Vec<u8>),
) -> io::Result<()> {
    let mut bytes = Vec::new();
    (0..rows).try_for_each(|row| {
        bytes.clear();
        fill(row, &mut bytes);
        file.write_all(&bytes)
    })
}
