//! The kinds of model, and what they are fitted to.

use crate::Error;

/// A kind of generalised linear model. `z` is a row's score, `w·x + b`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "lowercase", parse_err_ty = Error, parse_err_fn = no_such_model)]
#[non_exhaustive]
pub enum Family {
    /// `log(1 + exp(−y z))`, where `y` is −1 for class 0 and +1 for class 1.
    #[default]
    Logistic,
    /// `(y − z)² / 2`.
    Linear,
    /// The squared hinge `max(0, 1 − y z)²`, with `y` as for `Logistic`.
    Svm,
    /// `exp(z) − y z`.
    Poisson,
    /// Cross-entropy, with one score a class.
    Softmax,
}

fn no_such_model(name: &str) -> Error {
    Error::no_such::<Family>("model", name)
}

impl Family {
    /// Every family.
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The name on the command line and in model files.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether it is fitted to [`Targets::Classes`] and not to [`Targets::Values`].
    pub fn is_classifier(self) -> bool {
        matches!(self, Self::Logistic | Self::Svm | Self::Softmax)
    }

    /// The number of scores a row has, given the number of classes (which only softmax heeds).
    pub fn outputs(self, classes: usize) -> usize {
        if self == Self::Softmax { classes } else { 1 }
    }
}

/// What each row should predict. Every rank holds the targets of all rows.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Targets {
    /// For classifiers. In a binary model class 1 is the positive one.
    Classes {
        /// The class of each row, below `count`.
        of_row: Vec<u32>,
        /// The number of classes.
        count: usize,
    },
    /// For linear and Poisson regression.
    Values(Vec<f64>),
}

impl Targets {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        match self {
            Self::Classes { of_row, .. } => of_row.len(),
            Self::Values(values) => values.len(),
        }
    }

    /// The number of classes, or 0 for values.
    pub fn classes(&self) -> usize {
        match self {
            Self::Classes { count, .. } => *count,
            Self::Values(_) => 0,
        }
    }
}
