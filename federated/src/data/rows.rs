//! Rows in memory, in the federation's columns.

use std::ops::ControlFlow;

use wiresum_data::{DataFile, DenseMatrix, LANES, Matrix, RowSink, SparseMatrix, Survey};
use wiresum_workers::local::{Frame, Learner};

use crate::Error;
use crate::charter::Charter;
use crate::error::ensure;

pub(crate) struct Rows {
    pub matrix: Matrix,
    /// Each row's value, or its place among the charter's classes.
    pub targets: Vec<f64>,
}

impl Rows {
    pub(crate) fn learner<'a>(
        &'a self,
        charter: &Charter,
        frame: &'a Frame,
    ) -> Result<Learner<'a>, Error> {
        let (family, outputs) = (charter.plan.model, charter.outputs());
        Ok(Learner::new(
            &self.matrix,
            &self.targets,
            family,
            outputs,
            frame,
        )?)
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
    let rows = targets.iter().flatten().count();
    let per_row = survey.nonzeros().div_ceil(survey.rows() as u64) as usize;
    // Dense kernels are several times faster a value, which is worth some more memory.
    let matrix = match features.next_multiple_of(LANES) <= 10 * per_row.max(2) {
        true => DenseMatrix::zeros(rows, features).map(Matrix::Dense),
        false => SparseMatrix::with_capacity(rows, features, rows * per_row).map(Matrix::Sparse),
    };
    let path = file.path().display();
    let mut fill = Fill {
        matrix: matrix.map_err(|_| {
            Error::run(format!(
                "{path}: not enough memory for {rows} rows of {features} features"
            ))
        })?,
        targets,
        places,
        stored: 0,
        entries: Vec::new(),
    };
    file.replay(survey, 0..survey.features(), &mut fill)?;
    ensure!(
        fill.stored == rows && fill.targets.is_empty(),
        usage,
        "{path}: the file changed while it was read"
    );
    Ok(Rows {
        matrix: fill.matrix,
        targets: targets.iter().flatten().copied().collect(),
    })
}

struct Fill<'a> {
    matrix: Matrix,
    /// Those of this row and the later ones.
    targets: &'a [Option<f64>],
    places: &'a [usize],
    stored: usize,
    entries: Vec<(u32, f32)>,
}

impl RowSink for Fill<'_> {
    fn value(&mut self, column: usize, value: f64) {
        self.run(column, &[value as f32]);
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        if let Some(Some(_)) = self.targets.first() {
            let entries = self.places.iter().skip(first).zip(values);
            let entries = entries.map(|(&place, &value)| (place as u32, value));
            self.entries
                .extend(entries.filter(|&(_, value)| value != 0.0));
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let Some((target, later)) = self.targets.split_first() else {
            self.stored += 1;
            return ControlFlow::Break(());
        };
        self.targets = later;
        if target.is_none() {
            return ControlFlow::Continue(());
        }
        if let Matrix::Dense(dense) = &mut self.matrix {
            let row = dense.row_mut(self.stored);
            self.entries
                .drain(..)
                .for_each(|(place, value)| row[place as usize] = value);
        } else if let Matrix::Sparse(sparse) = &mut self.matrix {
            self.entries.sort_unstable_by_key(|&(place, _)| place);
            sparse.push_row(self.entries.drain(..));
        }
        self.stored += 1;
        ControlFlow::Continue(())
    }
}
