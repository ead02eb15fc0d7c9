//! The scores of rows as they stream by.

use std::ops::ControlFlow;

use wiresum_data::RowSink;

/// Works out `x @ weights.T` in double precision, and hands each row's result to `on_row`.
pub(super) struct Scorer<'a, F> {
    /// Outputs × columns.
    weights: &'a [f32],
    columns: usize,
    scores: Vec<f64>,
    on_row: F,
}

impl<'a, F: FnMut(&mut [f64]) -> ControlFlow<()>> Scorer<'a, F> {
    pub(super) fn new(weights: &'a [f32], outputs: usize, on_row: F) -> Self {
        Scorer {
            weights,
            columns: weights.len() / outputs,
            scores: vec![0.0; outputs],
            on_row,
        }
    }
}

impl<F: FnMut(&mut [f64]) -> ControlFlow<()>> RowSink for Scorer<'_, F> {
    fn value(&mut self, column: usize, value: f32) {
        let weights = self.weights[column..].iter().step_by(self.columns);
        for (score, &weight) in self.scores.iter_mut().zip(weights) {
            *score += f64::from(weight) * f64::from(value);
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        for (score, weights) in self
            .scores
            .iter_mut()
            .zip(self.weights.chunks(self.columns))
        {
            *score += dot(&weights[first..][..values.len()], values);
        }
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let flow = (self.on_row)(&mut self.scores);
        self.scores.fill(0.0);
        flow
    }
}

/// With several sums side by side, which the compiler can vectorise.
fn dot(a: &[f32], b: &[f32]) -> f64 {
    const LANES: usize = 8;
    let mut sums = [0.0; LANES];
    let mut add = |a: &[f32], b: &[f32]| {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum += f64::from(a) * f64::from(b);
        }
    };
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    a.iter().zip(b).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    sums.iter().sum()
}
