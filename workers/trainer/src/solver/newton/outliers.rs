//! Finds values that dwarf the rest of their column, such as 1e20 for "missing".
//!
//! Such a row is a wall: it forbids weights of one sign. Between two classes of a softmax the wall
//! stands across the weights' axes, where `f64` cannot follow it. So its scores are *tempered*,
//! scaled down until the value is merely large. That problem has almost the same optimum, and its
//! residuals, scaled alike, bound the true one.

use crate::Error;
use crate::math::{exp, ln};
use crate::solver::objective::Objective;

/// A tempered value is this many times the typical one of its column.
pub(super) const TEMPERED: f64 = 1e7;
/// Values this many times the typical one leave rounding errors that hide the others.
const CANCELLING: f64 = 1e9;

pub(super) struct Outliers {
    /// The most times that a value exceeds the typical one of its column.
    pub ratio: f64,
    /// The data set's number for that column.
    pub column: usize,
    /// Whether some row has such values in several columns, where they may cancel.
    pub may_cancel: bool,
    /// Those of this rank's rows that are to be tempered, and their factors.
    pub factors: Vec<(usize, f64)>,
}

impl Objective<'_> {
    pub(super) fn find_outliers(&self) -> Result<Outliers, Error> {
        // A few huge values hardly move the geometric mean of the non-zeros.
        let mut sums = vec![[0.0; 2]; self.design.columns()];
        for row in 0..self.design.rows() {
            self.design.for_each(row, |column, value| {
                if value != 0.0 {
                    let [logs, count] = sums[column];
                    sums[column] = [logs + ln(value.abs()), count + 1.0];
                }
            });
        }
        self.job.sum_over_rows(sums.as_flattened_mut())?;
        let inverse = |&[logs, count]: &[f64; 2]| exp(-logs / count.max(1.0));
        let inverses: Vec<_> = sums.iter().map(inverse).collect();

        let mut ratios = vec![0.0_f64; self.design.rows()];
        let mut counts = vec![0.0; self.design.rows()];
        let mut of_columns = vec![0.0_f64; self.design.columns()];
        for (row, most) in ratios.iter_mut().enumerate() {
            self.design.for_each(row, |column, value| {
                let ratio = value.abs() * inverses[column];
                (*most, of_columns[column]) = (most.max(ratio), of_columns[column].max(ratio));
                counts[row] += f64::from(ratio > CANCELLING);
            });
        }
        self.job.sum_over_columns(&mut ratios)?;
        self.job.sum_over_columns(&mut counts)?;
        let outputs = self.job.outputs;
        let (ratio, column) = self.largest_feature(|_, place| of_columns[place / outputs])?;
        let rows = (0..).zip(ratios).filter(|&(_, ratio)| ratio > TEMPERED);
        Ok(Outliers {
            ratio,
            column,
            may_cancel: self.max_over_ranks(counts.into_iter())? > 1.0,
            factors: rows.map(|(row, ratio)| (row, TEMPERED / ratio)).collect(),
        })
    }
}
