//! The kinds of model, and what they are fitted to.

use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A kind of generalised linear model. `z` is a row's score, `w·x + b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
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

impl Family {
    /// Every family.
    pub const ALL: &[Self] = &[
        Self::Logistic,
        Self::Linear,
        Self::Svm,
        Self::Poisson,
        Self::Softmax,
    ];

    /// The name on the command line and in model files.
    pub fn name(self) -> &'static str {
        match self {
            Self::Logistic => "logistic",
            Self::Linear => "linear",
            Self::Svm => "svm",
            Self::Poisson => "poisson",
            Self::Softmax => "softmax",
        }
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

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Family {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|family| family.name() == name);
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|family| family.name()).collect();
            Error::Invalid(format!(
                "there is no model {name:?}; choose one of {}",
                names.join(", ")
            ))
        })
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
