//! Rows in memory, in the federation's columns.

use std::borrow::Cow;
use std::ops::ControlFlow;

use sha2::{Digest as _, Sha256};
use wiresum_data::{DataFile, DenseMatrix, LANES, Matrix, RowSink, SparseMatrix, Survey};

use zerocopy::IntoBytes;

use crate::Error;
use crate::bytes::{Digest, Hex};

use crate::error::ensure_usage;

#[derive(Clone)]
pub(crate) struct Rows {
    pub matrix: Matrix,
    /// What rounding to `f32` took off the matrix's values, where that is not 0.
    remainders: SparseMatrix,
    /// Each row's value, or its place among the federation's classes.
    pub targets: Vec<f64>,
}

impl Rows {
    /// Room for rows with about so many non-zeros each.
    fn new(rows: usize, features: usize, per_row: usize) -> Result<Rows, Error> {
        // Dense kernels are several times faster a value, which is worth some more memory.
        let matrix = match features.next_multiple_of(LANES) <= 10 * per_row.max(2) {
            true => DenseMatrix::zeros(rows, features).map(Matrix::Dense),
            false => {
                SparseMatrix::with_capacity(rows, features, rows * per_row).map(Matrix::Sparse)
            }
        };
        let lack = |_| {
            let size = format!("{rows} rows of {features} features");
            Error::run(format!("not enough memory for {size}"))
        };
        Ok(Rows {
            matrix: matrix.map_err(lack)?,
            remainders: SparseMatrix::with_capacity(rows, features, 0).map_err(lack)?,
            targets: Vec::with_capacity(rows),
        })
    }

    fn push(&mut self, entries: &mut Vec<(usize, f64)>, target: f64) {
        entries.retain(|&(_, value)| value as f32 != 0.0);
        entries.sort_unstable_by_key(|&(column, _)| column);
        let split = |part: fn(f64) -> f32| {
            let parts = (entries.iter()).map(move |&(at, value)| (at as u32, part(value)));
            parts.filter(|&(_, part)| part != 0.0)
        };
        let rounded = split(|value| value as f32);
        if let Matrix::Dense(dense) = &mut self.matrix {
            let row = dense.row_mut(self.targets.len());
            rounded.for_each(|(column, value)| row[column as usize] = value);
        } else if let Matrix::Sparse(sparse) = &mut self.matrix {
            sparse.push_row(rounded);
        }
        (self.remainders).push_row(split(|value| (value - f64::from(value as f32)) as f32));
        self.targets.push(target);
        entries.clear();
    }

    /// Gives the column and the file's own number of each non-zero of a row, in order.
    pub(crate) fn read(&self, row: usize, entries: &mut Vec<(usize, f64)>) {
        entries.clear();
        (self.matrix).for_each_nonzero(row, |column, value| entries.push((column, value.into())));
        let ((columns, remainders), mut rest) = (self.remainders.row(row), entries.iter_mut());
        for (&column, &remainder) in columns.iter().zip(remainders) {
            if let Some((_, value)) = rest.find(|(own, _)| *own == column as usize) {
                *value += f64::from(remainder);
            }
        }
    }

    /// With its origin taken off each column, and the last one off the targets.
    pub(crate) fn shifted(&self, origins: &[f64]) -> Result<Cow<'_, Rows>, Error> {
        let Some((of_targets, origins)) = origins.split_last() else {
            return Ok(Cow::Borrowed(self));
        };
        let (count, features) = (self.targets.len(), origins.len());
        let moved: Vec<_> = (0..features).filter(|&at| origins[at] != 0.0).collect();
        let per_row = match &self.matrix {
            Matrix::Sparse(sparse) => sparse.nonzeros().div_ceil(count),
            _ => features,
        };
        let (mut rows, mut entries) = (Rows::new(count, features, per_row)?, Vec::new());
        for (row, target) in self.targets.iter().enumerate() {
            self.read(row, &mut entries);
            let stored = entries.len();
            for &column in &moved {
                match entries[..stored].binary_search_by_key(&column, |&(own, _)| own) {
                    Ok(place) => entries[place].1 -= origins[column],
                    Err(_) => entries.push((column, -origins[column])),
                }
            }
            rows.push(&mut entries, target - of_targets);
        }
        Ok(Cow::Owned(rows))
    }

    /// It changes with any value or target.
    pub(crate) fn digest(&self) -> Digest {
        let mut hash = Sha256::new();
        let mut take = |sparse: &SparseMatrix| {
            hash.update(sparse.offsets().as_bytes());
            hash.update(sparse.indices().as_bytes());
            hash.update(sparse.values().as_bytes());
        };
        take(&self.remainders);
        match &self.matrix {
            Matrix::Sparse(sparse) => take(sparse),
            Matrix::Dense(dense) => hash.update(dense.values().as_bytes()),
            Matrix::Packed(_) => unreachable!("clients' rows are never packed"),
        }
        hash.update(self.targets.as_bytes());
        Hex(hash.finalize().into())
    }
}

/// Loads the rows that have a target, with each column of the file at its place.
pub(super) fn load(
    file: &DataFile,
    survey: &Survey,
    targets: &[Option<f64>],
    places: &[usize],
    features: usize,
) -> Result<Rows, Error> {
    let (count, path) = (targets.iter().flatten().count(), file.path().display());
    let per_row = survey.nonzeros().div_ceil(survey.rows() as u64) as usize;
    let rows = Rows::new(count, features, per_row);
    let mut loader = Loader {
        rows: rows.map_err(|error| Error::run(format!("{path}: {error}")))?,
        targets,
        places,
        has_grown: false,
        entries: Vec::new(),
    };
    file.replay(survey, 0..survey.features(), &mut loader)?;
    ensure_usage!(
        !loader.has_grown && loader.targets.is_empty(),
        "{path}: the file changed while it was read"
    );
    Ok(loader.rows)
}

struct Loader<'a> {
    rows: Rows,
    /// Those of this row and the later ones.
    targets: &'a [Option<f64>],
    places: &'a [usize],
    has_grown: bool,
    entries: Vec<(usize, f64)>,
}

impl RowSink for Loader<'_> {
    fn value(&mut self, column: usize, value: f64) {
        if let (Some(Some(_)), Some(&place)) = (self.targets.first(), self.places.get(column)) {
            self.entries.push((place, value));
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        if let Some(Some(_)) = self.targets.first() {
            let entries = self.places.iter().skip(first).zip(values);
            (self.entries).extend(entries.map(|(&place, &value)| (place, f64::from(value))));
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let Some((target, later)) = self.targets.split_first() else {
            self.has_grown = true;
            return ControlFlow::Break(());
        };
        self.targets = later;
        if let Some(target) = *target {
            self.rows.push(&mut self.entries, target);
        }
        ControlFlow::Continue(())
    }
}
