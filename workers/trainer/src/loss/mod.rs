//! The loss of each family, as the solver needs it.
//!
//! All ranks run this on the same numbers and must get the same bits, so it keeps to [`math`](crate::math) and
//! plain arithmetic. Every method is inlined into a vectorised loop.

mod common;
mod dispatch;
mod linear;
mod logistic;
mod poisson;
mod softmax;
mod svm;
#[cfg(test)]
mod tests;
mod traits;
mod units;

pub(crate) use dispatch::{LossFunction, with_loss};
pub(crate) use linear::Linear;
pub(crate) use logistic::Logistic;
pub(crate) use poisson::Poisson;
pub(crate) use softmax::Softmax;
pub(crate) use svm::Svm;
pub(crate) use traits::{LANES, Lanes, Loss};
pub(crate) use units::Units;
