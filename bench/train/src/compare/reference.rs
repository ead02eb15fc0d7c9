//! The minimum that gaps are measured from.
//!
//! The trainer supplies a starting point. L-BFGS on the benchmark's own objective then goes on
//! until what is left is small beside the gap, so a flaw in the trainer cannot flatter it.

use std::collections::VecDeque;
use std::time::Instant;

use serde::Serialize;
use wiresum_trainer::{Input, LocalCommunicator, Settings, train};

use super::Sweep;
use super::problem::Problem;
use crate::Error;

/// The steps that L-BFGS remembers, and over which its progress is judged.
const MEMORY: usize = 12;
/// The error that the minimum may have, as a share of the gap.
const ACCURACY: f64 = 0.01;
/// A system that gets this share of the gap below the minimum has disproved it.
const DISPROOF: f64 = 0.05;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Reference {
    /// The objective at zero.
    start: f64,
    pub(crate) optimum: f64,
    /// The objective at the gap.
    #[serde(rename = "target_objective")]
    pub(crate) target: f64,
}

impl Reference {
    pub(crate) fn find(whole: &Input<'_>, sweep: &Sweep, gap: f64) -> Result<Reference, Error> {
        let problem = Problem::new(whole, &sweep.settings);
        let start = problem.objective(&vec![0.0; problem.unknowns()]);
        let optimum = match sweep.optimum {
            Some(optimum) => optimum,
            None => {
                let tolerance = |objective: f64| ACCURACY * gap * (start - objective);
                let weights = trained(whole, &problem)?;
                minimise(&problem, weights, tolerance, sweep.time_limit)?
            }
        };
        if optimum >= start {
            return Err(Error::Invalid(format!(
                "the optimum {optimum} is not below the objective of zero weights, {start}, so \
                 there is no gap to close"
            )));
        }
        Ok(Reference {
            start,
            optimum,
            target: optimum + gap * (start - optimum),
        })
    }

    pub(crate) fn gap(&self, objective: f64) -> f64 {
        (objective - self.optimum) / (self.start - self.optimum)
    }

    pub(crate) fn check(&self, system: &str, objective: f64) -> Result<(), Error> {
        if objective < self.optimum - DISPROOF * (self.target - self.optimum) {
            return Err(Error::Failed(format!(
                "{system} reached the objective {objective}, so {} is not the optimum; give the \
                 right one with --optimum",
                self.optimum
            )));
        }
        Ok(())
    }
}

fn trained(whole: &Input<'_>, problem: &Problem<'_>) -> Result<Vec<f64>, Error> {
    let mut settings = Settings::new(problem.family);
    settings.l2 = problem.l2;
    let model = train(&mut LocalCommunicator::new(), whole, &settings, |_| {})?.coefficients;
    let rows = model.weights.chunks(problem.matrix.columns());
    let rows = rows
        .zip(&model.bias)
        .flat_map(|(row, bias)| row.iter().chain([bias]));
    Ok(rows.copied().collect())
}

/// A step, and the change of the gradient over it.
struct Pair {
    step: Vec<f64>,
    change: Vec<f64>,
    curvature: f64,
}

fn minimise(
    problem: &Problem<'_>,
    mut weights: Vec<f64>,
    tolerance: impl Fn(f64) -> f64,
    time_limit: f64,
) -> Result<f64, Error> {
    let evaluate = |weights: &[f64]| {
        let mut gradient = vec![0.0; weights.len()];
        (problem.evaluate(weights, Some(&mut gradient)), gradient)
    };
    let (began, scales) = (Instant::now(), scales(problem));
    let (mut objective, mut gradient) = evaluate(&weights);
    let (mut pairs, mut objectives) = (VecDeque::new(), vec![objective]);
    loop {
        let earlier = objectives.iter().rev().nth(MEMORY);
        // The L2 penalty bounds what a gradient can hide, but loosely if it is weak.
        let bound = dot(&gradient, &gradient) / (2.0 * problem.l2);
        let lately = earlier.map_or(f64::INFINITY, |earlier| earlier - objective);
        if bound.min(10.0 * lately) <= tolerance(objective) {
            return Ok(objective);
        } else if began.elapsed().as_secs_f64() > time_limit.max(10.0) {
            return Err(Error::Failed(format!(
                "the search for the optimum was still falling at {objective} when its time was \
                 up; give a larger --time-limit, or the value with --optimum"
            )));
        }
        let direction = direction(&gradient, &pairs, &scales);
        let slope = dot(&gradient, &direction);
        let accepted = (0..30).map(|tries| 0.3_f64.powi(tries)).find_map(|length| {
            let mut moved = weights.clone();
            add(&mut moved, length, &direction);
            let (lower, gradient) = evaluate(&moved);
            (lower < objective + 1e-4 * length * slope).then_some((moved, lower, gradient))
        });
        // No step helps once the precision of f64 is reached.
        let Some((moved, lower, next)) = accepted else {
            return Ok(objective);
        };
        let (mut step, mut change) = (moved.clone(), next.clone());
        add(&mut step, -1.0, &weights);
        add(&mut change, -1.0, &gradient);
        let curvature = dot(&step, &change);
        if curvature > 0.0 {
            pairs.truncate(MEMORY - 1);
            pairs.push_front(Pair {
                step,
                change,
                curvature,
            });
        }
        (weights, objective, gradient) = (moved, lower, next);
        objectives.push(objective);
    }
}

/// For each unknown, one over the mean square of its feature.
fn scales(problem: &Problem<'_>) -> Vec<f64> {
    let rows = problem.matrix.rows();
    let mut squares = vec![problem.l2; problem.matrix.columns()];
    for row in 0..rows {
        problem.matrix.for_each_nonzero(row, |column, value| {
            squares[column] += f64::from(value).powi(2) / rows as f64;
        });
    }
    let scales: Vec<_> = squares.iter().map(|sum| sum.recip()).chain([1.0]).collect();
    scales.repeat(problem.outputs())
}

/// The two-loop recursion. `pairs` has the newest first.
fn direction(gradient: &[f64], pairs: &VecDeque<Pair>, scales: &[f64]) -> Vec<f64> {
    let mut direction: Vec<_> = gradient.iter().map(|slope| -slope).collect();
    let mut shares = Vec::new();
    for pair in pairs {
        shares.push(dot(&pair.step, &direction) / pair.curvature);
        add(&mut direction, -shares[shares.len() - 1], &pair.change);
    }
    let size = pairs.front().map_or(1.0, |newest| {
        let squares = newest.change.iter().zip(scales).map(|(y, s)| y * y * s);
        newest.curvature / squares.sum::<f64>()
    });
    for (value, scale) in direction.iter_mut().zip(scales) {
        *value *= size * scale;
    }
    for (pair, share) in pairs.iter().zip(shares).rev() {
        let back = dot(&pair.change, &direction) / pair.curvature;
        add(&mut direction, share - back, &pair.step);
    }
    direction
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sum: &mut [f64], factor: f64, terms: &[f64]) {
    for (sum, term) in sum.iter_mut().zip(terms) {
        *sum += factor * term;
    }
}

#[cfg(test)]
mod tests {
    use wiresum_trainer::{Family, Parallel};

    use super::*;
    use crate::Generated;

    #[test]
    fn from_zero_it_finds_what_the_trainer_finds_for_every_model() {
        for &family in Family::ALL {
            let (shape, density) = ("300x40".parse().unwrap(), "0.3".parse().unwrap());
            let data = Generated::new(
                shape,
                density,
                Default::default(),
                family,
                Parallel::Model,
                (0, 1),
            )
            .unwrap();
            let mut settings = Settings::new(family);
            settings.l2 = 0.01;
            let problem = Problem::new(&data.input(), &settings);
            let zero = vec![0.0; problem.unknowns()];
            let start = problem.objective(&zero);
            let found = minimise(&problem, zero, |_| 1e-10, 60.0).unwrap();
            let reported = train(
                &mut LocalCommunicator::new(),
                &data.input(),
                &settings,
                |_| {},
            );
            let reported = reported.unwrap().objective;
            let gap = (reported - found) / (start - found);
            assert!((-1e-6..3e-4).contains(&gap), "{family}: {gap}");
            let scored = problem.objective(&trained(&data.input(), &problem).unwrap());
            assert!((scored - reported).abs() < 1e-5, "{family}: {scored}");
        }
    }
}
