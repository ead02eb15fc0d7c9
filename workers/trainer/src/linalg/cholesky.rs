//! Solves symmetric positive definite systems.
//!
//! Linear algebra libraries order their sums by the CPU that they find. Ranks and repeated runs
//! need the same bits on every machine, so this keeps to one order, and fuses no operations.

use super::vector::dot;

/// The share of the diagonal that is added to it at first, which rounding would lose anyway.
const LEAST_DAMPING: f64 = 1e-14;
/// The factor by which the damping grows while a pivot is not positive.
const DAMPING_GROWTH: f64 = 100.0;

/// The factor of a symmetric matrix whose diagonal is raised just enough to make it definite.
pub(crate) struct Cholesky {
    /// One over the root of each diagonal entry, or 0 where that is not positive.
    scales: Vec<f64>,
    /// The lower triangle, row after row, for the matrix scaled to a diagonal of ones.
    factor: Vec<f64>,
}

impl Cholesky {
    /// Where an entry lies in a lower triangle that is stored row after row. `column ≤ row`.
    pub(crate) const fn index(row: usize, column: usize) -> usize {
        row * (row + 1) / 2 + column
    }

    /// Factors the matrix of `order` rows with this lower triangle. An unknown whose diagonal entry
    /// is not positive is left out, and solves to 0. `None` if the matrix is far from semidefinite,
    /// or holds a NaN.
    pub(crate) fn new(order: usize, lower: &[f64]) -> Option<Self> {
        assert_eq!(lower.len(), Self::index(order, 0));
        let scale = |row| match lower[Self::index(row, row)] {
            diagonal if diagonal > 0.0 => 1.0 / diagonal.sqrt(),
            _ => 0.0,
        };
        let mut this = Self {
            scales: (0..order).map(scale).collect(),
            factor: vec![0.0; lower.len()],
        };
        std::iter::successors(Some(LEAST_DAMPING), |last| Some(last * DAMPING_GROWTH))
            .take_while(|&damping| damping < 1.0)
            .any(|damping| this.factorise(lower, damping))
            .then_some(this)
    }

    fn factorise(&mut self, lower: &[f64], damping: f64) -> bool {
        for (row, &scale) in self.scales.iter().enumerate() {
            let (above, rest) = self.factor.split_at_mut(Self::index(row, 0));
            for column in 0..row {
                let other = &above[Self::index(column, 0)..][..=column];
                let entry = lower[Self::index(row, column)] * scale * self.scales[column];
                rest[column] = (entry - dot(&rest[..column], &other[..column])) / other[column];
            }
            let pivot = 1.0 + damping - dot(&rest[..row], &rest[..row]);
            if pivot.is_nan() || pivot < 0.5 * damping {
                return false;
            }
            rest[row] = pivot.sqrt();
        }
        true
    }

    /// Replaces a right-hand side by the solution.
    pub(crate) fn solve(&self, values: &mut [f64]) {
        assert_eq!(values.len(), self.scales.len());
        let line = |row: usize| self.factor[Self::index(row, 0)..][..=row].split_at(row);
        for (row, scale) in self.scales.iter().enumerate() {
            let (entries, diagonal) = line(row);
            values[row] = (values[row] * scale - dot(entries, &values[..row])) / diagonal[0];
        }
        for (row, scale) in self.scales.iter().enumerate().rev() {
            let (entries, diagonal) = line(row);
            let solved = values[row] / diagonal[0];
            for (value, entry) in values.iter_mut().zip(entries) {
                *value -= entry * solved;
            }
            values[row] = solved * scale;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lower triangle of `AᵀA`, and `AᵀA x`.
    fn normal_equations(columns: &[Vec<f64>], x: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let entry = |row: usize, column: usize| dot(&columns[row], &columns[column]);
        let lower = (0..x.len()).flat_map(|row| (0..=row).map(move |column| entry(row, column)));
        let product = |row| (0..x.len()).map(|at| entry(row, at) * x[at]).sum();
        (lower.collect(), (0..x.len()).map(product).collect())
    }

    fn random_columns(count: i32) -> Vec<Vec<f64>> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut column = |size| (0..50).map(|_| size * (random.f64() - 0.5)).collect();
        (0..count).map(|at| column(1e3_f64.powi(at - 9))).collect()
    }

    #[test]
    fn columns_of_any_scale_are_solved_for() {
        let x: Vec<_> = (0..19).map(|at| 1e3_f64.powi(9 - at)).collect();
        let (lower, mut values) = normal_equations(&random_columns(19), &x);
        Cholesky::new(19, &lower).unwrap().solve(&mut values);
        for (value, x) in values.iter().zip(x) {
            assert!((value / x - 1.0).abs() < 1e-10, "{value} for {x}");
        }
    }

    #[test]
    fn twin_columns_share_their_weight_and_an_empty_one_gets_none() {
        let column = random_columns(1).remove(0);
        let columns = [column.clone(), vec![0.0; 50], column];
        let (lower, mut values) = normal_equations(&columns, &[1.0, 5.0, 3.0]);
        Cholesky::new(3, &lower).unwrap().solve(&mut values);
        assert!((values[0] + values[2] - 4.0).abs() < 1e-10, "{values:?}");
        assert!((values[0] - 2.0).abs() < 0.1 && values[1] == 0.0);
    }

    #[test]
    fn an_indefinite_matrix_or_a_nan_has_no_factor() {
        assert!(Cholesky::new(2, &[1.0, 3.0, 1.0]).is_none());
        assert!(Cholesky::new(2, &[1.0, f64::NAN, 1.0]).is_none());
    }
}
