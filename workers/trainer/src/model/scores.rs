//! The scores of rows as they stream by.

use std::ops::ControlFlow;

use wiresum_data::RowSink;

/// Works out `x @ weights.T` in double precision, and hands each row's result to `on_row`.
pub(super) struct Scorer<'a, F> {
    /// Outputs × columns.
    weights: &'a [f64],
    columns: usize,
    scores: Vec<f64>,
    on_row: F,
}

impl<'a, F: FnMut(&mut [f64]) -> ControlFlow<()>> Scorer<'a, F> {
    pub(super) fn new(weights: &'a [f64], outputs: usize, on_row: F) -> Self {
        Scorer {
            weights,
            columns: weights.len() / outputs,
            scores: vec![0.0; outputs],
            on_row,
        }
    }
}

impl<F: FnMut(&mut [f64]) -> ControlFlow<()>> RowSink for Scorer<'_, F> {
    fn value(&mut self, column: usize, value: f64) {
        let weights = self.weights[column..].iter().step_by(self.columns);
        for (score, &weight) in self.scores.iter_mut().zip(weights) {
            *score += weight * value;
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        add_f32(self.weights, &mut self.scores, first, values);
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        add_f64(self.weights, &mut self.scores, first, values);
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let flow = (self.on_row)(&mut self.scores);
        self.scores.fill(0.0);
        flow
    }
}

// These two are not generic, so that they are compiled here, and optimised in a debug build too.
fn add_f32(weights: &[f64], scores: &mut [f64], first: usize, values: &[f32]) {
    add_run(weights, scores, first, values);
}

fn add_f64(weights: &[f64], scores: &mut [f64], first: usize, values: &[f64]) {
    add_run(weights, scores, first, values);
}

fn add_run(weights: &[f64], scores: &mut [f64], first: usize, values: &[impl Copy + Into<f64>]) {
    let rows = weights.chunks(weights.len() / scores.len());
    for (score, weights) in scores.iter_mut().zip(rows) {
        *score += dot(&weights[first..][..values.len()], values);
    }
}

/// With several sums side by side, which the compiler can vectorise.
fn dot<T: Copy + Into<f64>>(a: &[f64], b: &[T]) -> f64 {
    const LANES: usize = 8;
    let mut sums = [0.0; LANES];
    let mut add = |a: &[f64], b: &[T]| {
        for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
            *sum += a * b.into();
        }
    };
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    a.iter().zip(b).for_each(|(a, b)| add(a, b));
    add(a_rest, b_rest);
    sums.iter().sum()
}
