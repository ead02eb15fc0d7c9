//! Limited-memory BFGS. The memory is a row of pairs: a step, then the change of the gradient.

use crate::learning::linalg::{axpy, dot};

/// The numbers that the memory may hold, unless that is less than two pairs.
const ROOM: usize = 1 << 25;
const MOST_PAIRS: usize = 30;

pub(super) fn remember(memory: &mut Vec<f64>, step: &[f64], change: &[f64]) {
    let pair = 2 * step.len();
    if dot(step, change) <= 0.0 {
        return;
    }
    if memory.len() >= (ROOM / pair).clamp(2, MOST_PAIRS) * pair {
        memory.drain(..pair);
    }
    memory.extend(step.iter().chain(change));
}

pub(super) fn direction(memory: &[f64], gradient: &[f64]) -> Vec<f64> {
    let pairs = (memory.chunks(2 * gradient.len())).map(|pair| pair.split_at(gradient.len()));
    let mut direction: Vec<f64> = gradient.iter().map(|value| -value).collect();
    let mut terms = Vec::new();
    for (step, change) in pairs.clone().rev() {
        let curvature = dot(step, change);
        let along = dot(step, &direction) / curvature;
        axpy(&mut direction, -along, change);
        terms.push((along, curvature));
    }
    if let Some((step, change)) = pairs.clone().next_back() {
        let scale = dot(step, change) / dot(change, change);
        direction.iter_mut().for_each(|value| *value *= scale);
    }
    for ((step, change), (along, curvature)) in pairs.zip(terms.into_iter().rev()) {
        let back = dot(change, &direction) / curvature;
        axpy(&mut direction, along - back, step);
    }
    direction
}
