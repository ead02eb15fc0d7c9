//! The choice of a family's loss at run time. A new loss is a file, and a line in [`with_loss`].

use super::traits::Loss;
use super::units::Units;
use crate::Family;

/// Evaluates an expression with a name for a family's [`Loss`]. It is compiled once for each.
macro_rules! with_loss {
    ($family:expr, |$loss:ident| $body:expr) => {
        match $family {
            $crate::Family::Logistic => {
                type $loss = $crate::loss::Logistic;
                $body
            }
            $crate::Family::Linear => {
                type $loss = $crate::loss::Linear;
                $body
            }
            $crate::Family::Svm => {
                type $loss = $crate::loss::Svm;
                $body
            }
            $crate::Family::Poisson => {
                type $loss = $crate::loss::Poisson;
                $body
            }
            $crate::Family::Softmax => {
                type $loss = $crate::loss::Softmax;
                $body
            }
        }
    };
}
pub(crate) use with_loss;

/// The methods of [`Loss`], for loops that take one row at a time. The branch is always predicted,
/// and spares compiling their callers once for each loss.
#[derive(Clone, Copy)]
pub(crate) struct LossFunction(pub Family);

macro_rules! delegate {
    ($(fn $method:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        pub(crate) fn $method(self, $($argument: $type),*) $(-> $result)? {
            with_loss!(self.0, |L| <L as Loss>::$method($($argument),*))
        }
    )*};
}

impl LossFunction {
    delegate! {
        fn value(z: &[f64], y: f64) -> f64;
        fn conjugate(residual: &[f64], y: f64) -> f64;
        fn advance(z: &[f64], y: f64, stored: &[f64], stiffness: f64, moved: &mut [f64]) -> f64;
        fn derivatives(z: &[f64], y: f64, residual: &mut [f64], curvature: &mut [f64]);
        fn hessian(curvature: &[f64], row: usize, column: usize) -> f64;
        fn curve(curvature: &[f64], change: &mut [f64]);
        fn confine(residual: &mut [f64], curvature: &[f64], y: f64);
        fn slack(z: &[f64], y: f64, residual: &[f64]) -> f64;
        fn margin(z: &[f64], y: f64) -> f64;
        fn null_bias(rows: impl Iterator<Item = (f64, f64)>, outputs: usize) -> Vec<f64>;
        fn units(targets: &[f64]) -> Units;
    }
}
