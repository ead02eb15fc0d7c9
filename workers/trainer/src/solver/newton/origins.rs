//! Finds the columns that lie far from zero, such as times, and has the design count from there.

use crate::Error;
use crate::solver::objective::Objective;

/// A value and its remainder hold about 14 digits, and the model file's bias 16. A column whose
/// values share this much of them has too few left.
const FINEST_RANGE: f64 = 1e-11;
const WHOLE_NUMBERS: f64 = (1_u64 << 48) as f64;
/// A column that cannot move a score this far does not matter.
const NEGLIGIBLE_SCORE: f64 = 1e-4;

impl Objective<'_> {
    /// A column whose values are all within a factor of two of its first gets that as its origin,
    /// and the subtraction is exact. Returns the data set's number for a column that varies too
    /// little beside its size, if one does.
    pub(super) fn find_origins(&mut self) -> Result<Option<usize>, Error> {
        let mut firsts = vec![0.0; self.design.columns()];
        if self.job.share.row(0) == 0 {
            (self.design).for_each(0, |column, value| firsts[column] = value);
        }
        self.job.sum_over_rows(&mut firsts)?;
        let columns = (0..).zip(firsts).filter(|&(_, first)| first != 0.0);
        let columns: Vec<(usize, f64)> = columns.collect();

        let mut ranges = vec![0.0; columns.len()];
        let mut near: Vec<_> = (0..columns.len()).collect();
        for row in 0..self.design.rows() {
            near.retain(|&at| {
                let (column, first) = columns[at];
                let value = self.design.value(row, column);
                ranges[at] = match (0.5..=2.0).contains(&(value / first)) {
                    true => (value - first).abs().max(ranges[at]),
                    false => f64::INFINITY,
                };
                ranges[at].is_finite()
            });
        }
        self.job.sum_over_rows(&mut ranges)?;

        let largest_weight = (2.0 * self.problem.null_objective / self.problem.penalty.l2).sqrt();
        let (mut done, mut coarse) = (Ok(()), None);
        for ((column, first), range) in columns.into_iter().zip(ranges) {
            if range.is_finite() {
                done = done.and_then(|()| self.design.set_origin(column, first));
            }
            // Even whole numbers of this size may have been different in the file.
            let range = range.max(f64::from(first.abs() > WHOLE_NUMBERS));
            if range < FINEST_RANGE * first.abs() && range * largest_weight > NEGLIGIBLE_SCORE {
                coarse = Some(self.feature(column));
            }
        }
        self.job.world.all_succeed(done)?;
        let coarse = self.max_over_ranks(coarse.iter().map(|&column| column as f64))?;
        Ok(coarse.is_finite().then_some(coarse as usize))
    }
}
