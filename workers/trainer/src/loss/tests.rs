//! Each loss's methods, held to one another.

use super::linear::Linear;
use super::logistic::Logistic;
use super::poisson::Poisson;
use super::softmax::Softmax;
use super::svm::Svm;
use super::traits::Loss;

fn advance<L: Loss>(z: &[f64], y: f64, stored: &[f64], stiffness: f64) -> Vec<f64> {
    let mut moved = vec![0.0; z.len()];
    L::advance(z, y, stored, stiffness, &mut moved);
    moved
}

/// How far the tangent with this slope lies below the loss at `z`.
fn slack<L: Loss>(z: &[f64], y: f64, residual: &[f64]) -> f64 {
    let linear: f64 = z
        .iter()
        .zip(residual)
        .map(|(z, residual)| z * residual)
        .sum();
    L::value(z, y) + L::conjugate(residual, y) - linear
}

fn check<L: Loss>(outputs: usize, targets: &[f64]) {
    let mut random = fastrand::Rng::with_seed(7);
    let zeros = vec![0.0; outputs];
    for &y in targets.iter().cycle().take(500) {
        let mut scores =
            || -> Vec<f64> { (0..outputs).map(|_| 8.0 * random.f64() - 4.0).collect() };
        let (z, elsewhere) = (scores(), scores());
        let (residual, stored) = (
            advance::<L>(&z, y, &zeros, 0.0),
            advance::<L>(&elsewhere, y, &zeros, 0.0),
        );

        let mut nudged = z.clone();
        nudged[0] += 1e-6;
        let slope = (L::value(&nudged, y) - L::value(&z, y)) / 1e-6;
        assert!(
            (slope - residual[0]).abs() < 1e-4,
            "the residual at {z:?} is the gradient"
        );
        assert!(
            slack::<L>(&z, y, &residual).abs() < 1e-9,
            "the gap closes at {z:?}"
        );
        assert!(slack::<L>(&z, y, &stored) > -1e-9 && L::value(&z, y) > -1e-12);

        for stiffness in [0.1, 3.0, 1e4] {
            // The slack, less the cost of the move, is what an exact step would minimise.
            let moved = advance::<L>(&z, y, &stored, stiffness);
            let distance: f64 = moved
                .iter()
                .zip(&stored)
                .map(|(a, b)| (a - b) * (a - b))
                .sum();
            let after = slack::<L>(&z, y, &moved) + 0.5 * stiffness * distance;
            assert!(
                after <= slack::<L>(&z, y, &stored) + 1e-9,
                "a damped step from {stored:?} at {z:?} gains"
            );
        }
    }
}

#[test]
fn residuals_conjugates_and_damped_steps_fit_the_losses() {
    check::<Logistic>(1, &[0.0, 1.0]);
    check::<Svm>(1, &[0.0, 1.0]);
    check::<Linear>(1, &[-2.5, 0.0, 7.0]);
    check::<Poisson>(1, &[0.0, 0.3, 20.0]);
    check::<Softmax>(4, &[0.0, 1.0, 3.0]);
}
