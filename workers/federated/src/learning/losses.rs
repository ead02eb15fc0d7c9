//! The loss of one row and its derivatives, to the full precision of `f64`.

use wiresum_trainer::Family;

/// The least that the loss of a row with this target can be.
pub(super) fn infimum(family: Family, y: f64) -> f64 {
    match family {
        Family::Poisson if y > 0.0 => y - y * libm::log(y),
        _ => 0.0,
    }
}

/// The loss at the scores `z`, less its infimum. `residual` gets its gradient.
pub(super) fn loss(family: Family, z: &[f64], y: f64, residual: &mut [f64]) -> f64 {
    let sign = 2.0 * y - 1.0;
    let value;
    (value, residual[0]) = match family {
        Family::Linear => (0.5 * (z[0] - y).powi(2), z[0] - y),
        Family::Svm => {
            let shortfall = (1.0 - sign * z[0]).max(0.0);
            (shortfall * shortfall, -2.0 * sign * shortfall)
        }
        Family::Logistic => {
            let wrong = -sign * z[0];
            let odds = libm::exp(-wrong.abs());
            let error = if wrong > 0.0 { 1.0 } else { odds } / (1.0 + odds);
            (wrong.max(0.0) + libm::log1p(odds), -sign * error)
        }
        Family::Poisson if y > 0.0 => {
            let excess = z[0] - libm::log(y);
            let ratio = libm::expm1(excess);
            (y * (ratio - excess), y * ratio)
        }
        Family::Poisson => (libm::exp(z[0]), libm::exp(z[0])),
        _ => return softmax(z, y as usize, residual),
    };
    value
}

fn softmax(z: &[f64], class: usize, residual: &mut [f64]) -> f64 {
    let top = z[argmax(z)];
    for (odds, &score) in residual.iter_mut().zip(z) {
        *odds = libm::exp(score - top);
    }
    let own = std::mem::take(&mut residual[class]);
    let others: f64 = residual.iter().sum();
    residual[class] = -others;
    residual.iter_mut().for_each(|odds| *odds /= own + others);
    top - z[class] + libm::log1p(own - 1.0 + others)
}

/// The second derivative of the loss by two scores, given the gradient there.
pub(super) fn curvature(
    family: Family,
    z: &[f64],
    y: f64,
    residual: &[f64],
    [one, other]: [usize; 2],
) -> f64 {
    let chance = |class: usize| residual[class] + f64::from(class as f64 == y);
    match family {
        Family::Linear => 1.0,
        Family::Svm => 2.0 * f64::from(residual[0] != 0.0),
        Family::Poisson => libm::exp(z[0]),
        Family::Logistic => {
            let odds = libm::exp(-z[0].abs());
            odds / (1.0 + odds).powi(2)
        }
        _ if one == other => residual[one].abs() * (1.0 - residual[one].abs()),
        _ => -chance(one) * chance(other),
    }
}

/// The squared error of a regression, or 1 if a classifier is wrong and else 0.
pub(super) fn error(family: Family, z: &[f64], y: f64) -> f64 {
    match family {
        Family::Linear => (z[0] - y).powi(2),
        Family::Poisson => (libm::exp(z[0]) - y).powi(2),
        Family::Logistic | Family::Svm => f64::from((z[0] > 0.0) != (y > 0.0)),
        _ => f64::from(argmax(z) as f64 != y),
    }
}

fn argmax(z: &[f64]) -> usize {
    (1..z.len()).fold(0, |best, next| if z[next] > z[best] { next } else { best })
}
