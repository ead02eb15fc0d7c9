//! The scores of rows as they stream by. Nothing here is generic, so it is compiled once, and
//! optimised in a debug build too.

use std::ops::ControlFlow;

use wiresum_data::RowSink;

use crate::linalg::dot_in_lanes;

/// Works out `x @ weights.T` in double precision, and hands each row's result to `on_row`.
pub(super) struct Scorer<'a> {
    /// Outputs × columns.
    weights: &'a [f64],
    columns: usize,
    scores: Vec<f64>,
    on_row: Box<OnRow<'a>>,
}

type OnRow<'a> = dyn FnMut(&mut [f64]) -> ControlFlow<()> + 'a;

impl<'a> Scorer<'a> {
    pub(super) fn new(
        weights: &'a [f64],
        outputs: usize,
        on_row: impl FnMut(&mut [f64]) -> ControlFlow<()> + 'a,
    ) -> Self {
        Scorer {
            weights,
            columns: weights.len() / outputs,
            scores: vec![0.0; outputs],
            on_row: Box::new(on_row),
        }
    }
}

impl RowSink for Scorer<'_> {
    fn value(&mut self, column: usize, value: f64) {
        let weights = self.weights[column..].iter().step_by(self.columns);
        for (score, &weight) in self.scores.iter_mut().zip(weights) {
            *score += weight * value;
        }
    }

    fn run(&mut self, first: usize, values: &[f32]) {
        add_run(self.weights, &mut self.scores, first, values);
    }

    fn run_f64(&mut self, first: usize, values: &[f64]) {
        add_run(self.weights, &mut self.scores, first, values);
    }

    fn end_row(&mut self) -> ControlFlow<()> {
        let flow = (self.on_row)(&mut self.scores);
        self.scores.fill(0.0);
        flow
    }
}

fn add_run(weights: &[f64], scores: &mut [f64], first: usize, values: &[impl Copy + Into<f64>]) {
    let rows = weights.chunks(weights.len() / scores.len());
    for (score, weights) in scores.iter_mut().zip(rows) {
        *score += dot_in_lanes(&weights[first..][..values.len()], values);
    }
}
