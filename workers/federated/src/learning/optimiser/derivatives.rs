//! The loss and its derivatives at a point: a client's part, and what the sum means.

use super::basis::Basis;
use super::outliers;
use crate::config::Configuration;
use crate::learning::fixed_point::{FixedPoint, WIDE};
use crate::learning::linalg::{at, axpy, dot, size};
use crate::learning::losses::{curvature, loss};
use crate::learning::{Evaluator, METRICS_LEN, Metrics, Objective, Scaling};

/// A gradient that comes without a Hessian may be long, so it has few limbs. It is in
/// standardised units.
const NARROW: FixedPoint = FixedPoint::new(2, -38);
/// Rows that are added to the Hessian at a time.
const BLOCK: usize = 32;
/// A bound is looser than an estimate, so it is held to no finer tolerance than this.
const BOUND_TOL: f64 = 1e-4;

/// The numbers that clients are given: the point, and for Newton's method the basis.
pub(crate) fn query_len(config: &Configuration) -> usize {
    let basis = (config.is_newton()).then(|| Basis::count(config.columns.features));
    config.parameters() + basis.unwrap_or(0)
}

/// The length of what [`derivatives`] gives.
pub(crate) fn derivatives_len(config: &Configuration) -> usize {
    let parameters = config.parameters();
    match config.is_newton() {
        true => WIDE.limbs * (parameters + size(parameters)) + outliers::len(config) + METRICS_LEN,
        false => NARROW.limbs * parameters + METRICS_LEN,
    }
}

/// `share` times the derivatives of the mean loss, and its metrics.
pub(crate) fn derivatives(
    config: &Configuration,
    evaluator: &Evaluator<'_>,
    scaling: &Scaling,
    numbers: &[f64],
    share: f64,
) -> Vec<i32> {
    let (point, basis) = numbers.split_at(config.parameters());
    let factor = share / evaluator.rows.targets.len() as f64;
    let (mut words, mut fits) = (Vec::with_capacity(derivatives_len(config)), true);
    let mean = if config.is_newton() {
        let basis = Basis {
            features: config.columns.features,
            numbers: basis.to_vec(),
        };
        let (mean, gradient, hessian) = second_order(evaluator, point, &basis);
        for value in gradient.iter().chain(&hessian) {
            fits &= WIDE.encode(value * factor, &mut words);
        }
        fits &= outliers::append(&mut words, evaluator, scaling, point, factor);
        mean
    } else {
        let (mean, gradient) = first_order(evaluator, point, scaling);
        for value in gradient {
            fits &= NARROW.encode(value * factor / scaling.unit, &mut words);
        }
        mean
    };
    let mut metrics = evaluator.metrics(mean, share);
    metrics.diverged = i32::from(!fits);
    metrics.append_to(words)
}

/// The mean loss, and the summed gradient for standardised features.
fn first_order(evaluator: &Evaluator<'_>, point: &[f64], scaling: &Scaling) -> (f64, Vec<f64>) {
    let (outputs, (mean, mut gradient)) = (evaluator.outputs, evaluator.gradient(point));
    let (of_biases, of_weights) = gradient.split_at_mut(outputs);
    let scale = |values: &mut [f64], factor: f32| {
        (values.iter_mut()).for_each(|value| *value *= f64::from(factor));
    };
    for (feature, sums) in of_weights.chunks_mut(outputs).enumerate() {
        axpy(sums, -scaling.centre(feature), of_biases);
        scale(sums, scaling.standardisation.scales[feature]);
    }
    scale(of_biases, scaling.standardisation.bias_scale);
    (mean, gradient)
}

/// The mean loss, and the summed gradient and Hessian in the basis.
fn second_order(
    evaluator: &Evaluator<'_>,
    point: &[f64],
    basis: &Basis,
) -> (f64, Vec<f64>, Vec<f64>) {
    let (family, rows, outputs) = (evaluator.family, evaluator.rows, evaluator.outputs);
    let (mut gradient, mut hessian) = (vec![0.0; point.len()], vec![0.0; size(point.len())]);
    let (mut biases, weights) = (point[..outputs].to_vec(), &point[outputs..]);
    for (weights, &centre) in weights.chunks(outputs).zip(basis.centres()) {
        axpy(&mut biases, centre, weights);
    }
    // Each coordinate and each second derivative, for a block of rows side by side.
    let mut coordinates = vec![[0.0; BLOCK]; basis.features + 1];
    let mut curvatures = vec![[0.0; BLOCK]; size(outputs)];
    let (mut z, mut residual) = (biases.clone(), biases.clone());
    let (mut entries, mut centred, mut total) = (Vec::new(), basis.centres().to_vec(), 0.0);
    for (block, targets) in rows.targets.chunks(BLOCK).enumerate() {
        curvatures.fill([0.0; BLOCK]);
        for (lane, &y) in targets.iter().enumerate() {
            rows.read(block * BLOCK + lane, &mut entries);
            (centred.iter_mut().zip(basis.centres())).for_each(|(value, centre)| *value = -centre);
            (entries.iter()).for_each(|&(column, value)| centred[column] += value);
            z.copy_from_slice(&biases);
            for (weights, &value) in weights.chunks(outputs).zip(&centred) {
                axpy(&mut z, value, weights);
            }
            total += loss(family, &z, y, &mut residual);
            coordinates[0][lane] = basis.bias_scale();
            for (feature, coordinate) in coordinates[1..].iter_mut().enumerate() {
                coordinate[lane] = dot(basis.row(feature).1, &centred);
            }
            for (gradient, coordinate) in gradient.chunks_mut(outputs).zip(&coordinates) {
                axpy(gradient, coordinate[lane], &residual);
            }
            let pairs = (0..outputs).flat_map(|one| (0..=one).map(move |other| [one, other]));
            for (second, pair) in curvatures.iter_mut().zip(pairs) {
                second[lane] = curvature(family, &z, y, &residual, pair);
            }
        }
        add_block(&mut hessian, &coordinates, &curvatures, outputs);
    }
    (total / rows.targets.len() as f64, gradient, hessian)
}

fn add_block(
    hessian: &mut [f64],
    coordinates: &[[f64; BLOCK]],
    curvatures: &[[f64; BLOCK]],
    outputs: usize,
) {
    for place in 0..coordinates.len() * outputs {
        let own = &coordinates[place / outputs];
        let row = &mut hessian[size(place)..size(place + 1)];
        for output in 0..outputs.min(place + 1) {
            let second = &curvatures[at(place % outputs, output)];
            let weighted: [f64; BLOCK] = std::array::from_fn(|lane| own[lane] * second[lane]);
            for (sum, other) in row[output..].iter_mut().step_by(outputs).zip(coordinates) {
                *sum += dot(&weighted, other);
            }
        }
    }
}

/// The whole objective at a point, and its derivatives in a basis.
pub(super) struct Evaluation {
    pub objective: Objective,
    pub gradient: Vec<f64>,
    /// Of the loss alone. Empty except for Newton's method.
    pub hessian: Vec<f64>,
    /// A feature with outliers, behind which that Hessian may miss a way down.
    pub unproven: Option<usize>,
}

impl Evaluation {
    /// From the sum of derivatives whose shares add up to 1.
    pub(super) fn new(
        config: &Configuration,
        scaling: &Scaling,
        basis: &Basis,
        point: &[f64],
        sum: &[i32],
    ) -> Evaluation {
        let (words, metrics) = Metrics::split(sum);
        let objective = Objective::at(config, &metrics, 1.0, point);
        let tail = usize::from(config.is_newton()) * outliers::len(config);
        let (words, tail) = words.split_at(words.len() - tail);
        let allowed = objective.allowed_gap(config.tol().max(BOUND_TOL));
        let mut gradient: Vec<f64> = match config.is_newton() {
            true => WIDE.decode(words).collect(),
            false => NARROW.decode(words).map(|it| it * scaling.unit).collect(),
        };
        let hessian = gradient.split_off(point.len());
        basis.penalise(&mut gradient, config.plan.l2, point);
        Evaluation {
            objective,
            gradient,
            hessian,
            unproven: outliers::unproven(config, point, tail, allowed),
        }
    }

    /// A bound on the distance from the minimum, from the curvature that the penalty alone gives.
    /// No column can fool it, but it is infinite without a penalty.
    pub(super) fn gap_bound(&self, config: &Configuration, scaling: &Scaling) -> f64 {
        /// The bias has no penalty, and is taken to keep this much of its first curvature.
        const FLATTEST_BIAS: f64 = 1e-4;
        let rounding = config.members.len() as f64 * libm::ldexp(scaling.unit, NARROW.last_bit);
        let scales = scaling.standardisation.scales.iter();
        let of_weights = scales.map(|&scale| config.plan.l2 * f64::from(scale).powi(2));
        let part = |(gradient, curvature): (&[f64], f64)| {
            let squares = gradient.iter().map(|it| (it.abs() + rounding).powi(2));
            0.5 * squares.sum::<f64>() / curvature
        };
        (self.gradient.chunks(config.outputs()))
            .zip([FLATTEST_BIAS].into_iter().chain(of_weights))
            .map(part)
            .sum()
    }
}
