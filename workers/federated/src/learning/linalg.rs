//! Vectors, and lower triangular and symmetric matrices that are packed row by row.

/// The numbers in a triangle of so many rows.
pub(super) fn size(rows: usize) -> usize {
    rows * (rows + 1) / 2
}

pub(super) fn row(triangle: &[f64], row: usize) -> &[f64] {
    &triangle[size(row)..size(row + 1)]
}

/// The place of an element of a symmetric matrix.
pub(super) fn at(one: usize, other: usize) -> usize {
    size(one.max(other)) + one.min(other)
}

/// Over the length of the shorter. The order of the additions is the same on every machine.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let length = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..length].as_chunks::<4>(), b[..length].as_chunks::<4>());
    let mut lanes = [0.0; 4];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b);
    lanes.into_iter().chain(rest).sum()
}

/// `to += factor × from`.
pub(super) fn axpy(to: &mut [f64], factor: f64, from: &[f64]) {
    (to.iter_mut().zip(from)).for_each(|(to, from)| *to += factor * from);
}

/// What becomes of a column in a factorisation, with the square of its diagonal element.
pub(super) enum Pivot {
    Keep(f64),
    /// It is cut off from the later columns, and is 0 in every solution.
    Drop(f64),
}

/// A Cholesky factor. It is made here because which pivots mean nothing depends on the data.
pub(super) struct Cholesky {
    pub lower: Vec<f64>,
    pub dropped: Vec<bool>,
}

impl Cholesky {
    /// `choose` is given each column's number, pivot and diagonal element.
    pub(super) fn new(
        mut lower: Vec<f64>,
        rows: usize,
        mut choose: impl FnMut(usize, f64, f64) -> Pivot,
    ) -> Cholesky {
        let mut dropped = Vec::with_capacity(rows);
        for number in 0..rows {
            let (done, own) = lower[..size(number + 1)].split_at_mut(size(number));
            for column in 0..number {
                let earlier = row(done, column);
                own[column] = match dropped[column] {
                    true => 0.0,
                    false => (own[column] - dot(&own[..column], earlier)) / earlier[column],
                };
            }
            let pivot = choose(number, own[number] - dot(&own[..number], own), own[number]);
            let (Pivot::Keep(square) | Pivot::Drop(square)) = pivot;
            own[number] = square.sqrt();
            dropped.push(matches!(pivot, Pivot::Drop(_)));
        }
        Cholesky { lower, dropped }
    }

    /// Replaces the right-hand side with the solution.
    pub(super) fn solve(&self, values: &mut [f64]) {
        for number in 0..values.len() {
            let own = row(&self.lower, number);
            values[number] = match self.dropped[number] {
                true => 0.0,
                false => (values[number] - dot(&values[..number], own)) / own[number],
            };
        }
        for number in (0..values.len()).rev() {
            let own = row(&self.lower, number);
            let value = values[number] / own[number];
            values[number] = value;
            axpy(&mut values[..number], -value, own);
        }
    }
}
