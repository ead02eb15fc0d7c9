//! A family's loss, chosen at run time.

use crate::Family;
use crate::loss::{Linear, Logistic, Loss, Poisson, Softmax, Svm};

type Advance = fn(&[f64], f64, &[f64], f64, &mut [f64]) -> f64;

/// The methods of [`Loss`], for one row at a time.
pub(super) struct Link {
    pub value: fn(&[f64], f64) -> f64,
    pub advance: Advance,
    /// What `value` leaves out of the mean loss of these targets.
    pub infimum: f64,
}

impl Link {
    pub(super) fn new(family: Family, targets: &[f64]) -> Link {
        match family {
            Family::Logistic => Link::of::<Logistic>(targets),
            Family::Linear => Link::of::<Linear>(targets),
            Family::Svm => Link::of::<Svm>(targets),
            Family::Poisson => Link::of::<Poisson>(targets),
            Family::Softmax => Link::of::<Softmax>(targets),
        }
    }

    fn of<L: Loss>(targets: &[f64]) -> Link {
        Link {
            value: L::value,
            advance: L::advance,
            infimum: L::units(targets).loss.offset,
        }
    }
}

/// The squared error of a regression, or 1 if a classifier is wrong and else 0.
pub(super) fn error(family: Family, z: &[f64], y: f64) -> f64 {
    let best = |best: usize, next: usize| if z[next] > z[best] { next } else { best };
    match family {
        Family::Linear => (z[0] - y).powi(2),
        Family::Poisson => (z[0].exp() - y).powi(2),
        Family::Logistic | Family::Svm => f64::from((z[0] > 0.0) != (y > 0.0)),
        Family::Softmax => f64::from((1..z.len()).fold(0, best) as f64 != y),
    }
}
