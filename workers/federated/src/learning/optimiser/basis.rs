//! The coordinates in which derivatives are summed.
//!
//! A row `x` becomes `u = (s, T(x − c))`, with `T` lower triangular. Newton's method renews these
//! at each step so that the curvature is about the identity. Columns that nearly repeat each other
//! are then told apart row by row, at the precision of the data and not of its square.

use crate::learning::Scaling;
use crate::learning::linalg::{Cholesky, axpy, dot, row, size};

#[derive(Clone, Default)]
pub(super) struct Basis {
    pub features: usize,
    /// `s`, `c`, and then `T` or only its diagonal.
    pub numbers: Vec<f64>,
}

impl Basis {
    /// That of standardised features. Only a `full` one can be renewed.
    pub(super) fn new(scaling: &Scaling, full: bool) -> Basis {
        let features = scaling.standardisation.scales.len();
        let mut numbers = vec![scaling.standardisation.bias_scale.into()];
        numbers.extend((0..features).map(|feature| scaling.centre(feature)));
        for (feature, &scale) in scaling.standardisation.scales.iter().enumerate() {
            numbers.extend(std::iter::repeat_n(0.0, if full { feature } else { 0 }));
            numbers.push(scale.into());
        }
        Basis { features, numbers }
    }

    /// The numbers of a full one.
    pub(super) fn count(features: usize) -> usize {
        1 + features + size(features)
    }

    pub(super) fn bias_scale(&self) -> f64 {
        self.numbers[0]
    }

    pub(super) fn centres(&self) -> &[f64] {
        &self.numbers[1..=self.features]
    }

    /// The stored part of a row of `T`, which ends at the diagonal, and its first column.
    pub(super) fn row(&self, feature: usize) -> (usize, &[f64]) {
        let matrix = &self.numbers[1 + self.features..];
        match matrix.len() == self.features {
            true => (feature, &matrix[feature..=feature]),
            false => (0, row(matrix, feature)),
        }
    }

    /// The factor by which a coordinate holds its own column. The bias is coordinate 0.
    pub(super) fn scale(&self, coordinate: usize) -> f64 {
        let Some(feature) = coordinate.checked_sub(1) else {
            return self.bias_scale();
        };
        let (first, row) = self.row(feature);
        row[feature - first]
    }

    /// The size of the terms that add up to a coordinate, which is what its rounding scales with.
    pub(super) fn reach(&self, feature: usize) -> f64 {
        let (first, row) = self.row(feature);
        let term = |(column, factor): (usize, &f64)| {
            // The small constant ends the search for something in a column of zeros.
            let offset = (self.centres()[column].abs() + 1e-17) / self.bias_scale();
            factor.abs() * (offset + 1.0 / self.scale(column + 1))
        };
        (first..).zip(row).map(term).sum()
    }

    /// Adds to a point `length` times a step in these coordinates.
    pub(super) fn advance(&self, point: &mut [f64], length: f64, step: &[f64]) {
        let outputs = point.len() / (self.features + 1);
        let mut change = vec![0.0; point.len() - outputs];
        for (feature, step) in step[outputs..].chunks(outputs).enumerate() {
            let (first, row) = self.row(feature);
            for (change, &factor) in change[first * outputs..].chunks_mut(outputs).zip(row) {
                axpy(change, factor, step);
            }
        }
        let (biases, weights) = point.split_at_mut(outputs);
        axpy(biases, length * self.bias_scale(), step);
        for (change, centre) in change.chunks(outputs).zip(self.centres()) {
            axpy(biases, -length * centre, change);
        }
        axpy(weights, length, &change);
    }

    /// Adds the gradient of the penalty at a point.
    pub(super) fn penalise(&self, gradient: &mut [f64], l2: f64, point: &[f64]) {
        let outputs = point.len() / (self.features + 1);
        for (feature, gradient) in gradient[outputs..].chunks_mut(outputs).enumerate() {
            let (first, row) = self.row(feature);
            for (weights, factor) in point[(first + 1) * outputs..].chunks(outputs).zip(row) {
                axpy(gradient, l2 * factor, weights);
            }
        }
    }

    /// Moves to the coordinates `L⁻¹u`, and rewrites `step` in them.
    pub(super) fn renew(&mut self, factor: &Cholesky, step: &mut [f64]) {
        let (features, lower) = (self.features, &factor.lower);
        let bias_scale = self.bias_scale() / lower[0];
        let (head, matrix) = self.numbers.split_at_mut(1 + features);
        head[0] = bias_scale;
        let mut shifts = Vec::with_capacity(features);
        for feature in 0..features {
            let own = row(matrix, feature);
            let mean = row(lower, feature + 1)[0] * bias_scale;
            shifts.push((mean - dot(&shifts, own)) / own[feature]);
        }
        axpy(&mut head[1..], 1.0, &shifts);
        for feature in 0..features {
            let (done, own) = matrix[..size(feature + 1)].split_at_mut(size(feature));
            let factors = &row(lower, feature + 1)[1..];
            for (earlier, factor) in factors[..feature].iter().enumerate() {
                axpy(own, -factor, row(done, earlier));
            }
            own.iter_mut().for_each(|value| *value /= factors[feature]);
        }
        let (outputs, old) = (step.len() / (features + 1), step.to_vec());
        step.fill(0.0);
        for (coordinate, old) in old.chunks(outputs).enumerate() {
            for (new, &factor) in step.chunks_mut(outputs).zip(row(lower, coordinate)) {
                axpy(new, factor, old);
            }
        }
    }
}
