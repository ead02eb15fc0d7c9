//! A trained model, and what it says of new rows.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use wiresum_data::{DataFile, Label, Schema};

use super::metadata::Description;
use super::read::ModelFile;
use super::scores::Scorer;
use crate::error::ensure;
use crate::{Coefficients, Error, Family};

/// A whole model, read from its file.
#[derive(Clone, Debug)]
pub struct Model {
    description: Description,
    coefficients: Coefficients,
}

/// What a model says of one row.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Prediction<'a> {
    /// A class, spelled as in the training file.
    Class(&'a Label),
    /// A number: for a Poisson model, the expected count.
    Value(f64),
}

impl fmt::Display for Prediction<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Prediction::Class(label) => formatter.write_str(label.text()),
            Prediction::Value(value) => value.fmt(formatter),
        }
    }
}

impl Model {
    /// Reads a model file.
    pub fn open(path: &Path) -> Result<Model, Error> {
        let file = ModelFile::open(path)?;
        let description = file.description.clone();
        let (coefficients, _) = file.read(&(0..description.schema.features))?;
        Ok(Model {
            description,
            coefficients,
        })
    }

    /// The kind of model.
    pub fn family(&self) -> Family {
        self.description.family
    }

    /// The label of each class, in order. Empty for regression.
    pub fn classes(&self) -> &[Label] {
        &self.description.classes
    }

    /// The columns of the training file, for [`DataFile::open_for`].
    pub fn schema(&self) -> &Schema {
        &self.description.schema
    }

    /// The weights, outputs × features, and the bias.
    pub fn coefficients(&self) -> &Coefficients {
        &self.coefficients
    }

    /// Gives `on_row` a prediction for each row of `file` in turn, until it asks to stop.
    ///
    /// `file` must have been opened for this model's [`schema`](Self::schema).
    pub fn predict<'a>(
        &'a self,
        file: &DataFile,
        mut on_row: impl FnMut(Prediction<'a>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        self.check_lined_up(file)?;
        let Coefficients { weights, bias } = &self.coefficients;
        let mut scorer = Scorer::new(weights, bias.len(), |scores| {
            on_row(match self.family() {
                family if family.is_classifier() => {
                    Prediction::Class(&self.classes()[class_of(scores, bias)])
                }
                family => Prediction::Value(value_of(family, scores, bias)),
            })
        });
        Ok(file.stream(&mut scorer)?)
    }

    /// As [`predict`](Self::predict), with the probability of each of the [`classes`](Self::classes).
    /// Only logistic and softmax models have them.
    pub fn probabilities(
        &self,
        file: &DataFile,
        mut on_row: impl FnMut(&[f64]) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        ensure!(
            self.has_probabilities(),
            "the {} model gives no probabilities; logistic and softmax models do",
            self.family()
        );
        self.check_lined_up(file)?;
        let Coefficients { weights, bias } = &self.coefficients;
        let mut shares = vec![0.0; self.classes().len()];
        let mut scorer = Scorer::new(weights, bias.len(), |products| {
            log_probabilities(products, bias, &mut shares);
            shares.iter_mut().for_each(|share| *share = share.exp());
            on_row(&shares)
        });
        Ok(file.stream(&mut scorer)?)
    }

    pub(super) fn has_probabilities(&self) -> bool {
        matches!(self.family(), Family::Logistic | Family::Softmax)
    }

    pub(super) fn description(&self) -> &Description {
        &self.description
    }

    pub(super) fn check_lined_up(&self, file: &DataFile) -> Result<(), Error> {
        let refusal = || Error::in_file(file.path(), "it was not opened for this model");
        let lined_up = file.is_lined_up_with(self.schema());
        lined_up.then_some(()).ok_or_else(refusal)
    }
}

/// Fills in one logarithm a class. A single score is that of the second class against the first.
pub(super) fn log_probabilities(products: &[f64], bias: &[f64], logs: &mut [f64]) {
    logs[0] = 0.0;
    let first = logs.len() - products.len();
    for ((log, product), &bias) in logs[first..].iter_mut().zip(products).zip(bias) {
        *log = product + bias;
    }
    let best = class_of(products, bias);
    let top = logs[best];
    // Leaving the best class out of the sum keeps the digits of a probability near 1.
    let others = logs.iter().enumerate().filter(|&(class, _)| class != best);
    let rest: f64 = others.map(|(_, score)| (score - top).exp()).sum();
    for log in logs {
        *log = *log - top - rest.ln_1p();
    }
}

/// The class with the highest score, and the first of them in a tie.
pub(super) fn class_of(products: &[f64], bias: &[f64]) -> usize {
    let score = |output: usize| products[output] + bias[output];
    if products.len() == 1 {
        return usize::from(score(0) > 0.0);
    }
    (1..products.len()).fold(0, |best, next| {
        if score(next) > score(best) {
            next
        } else {
            best
        }
    })
}

pub(super) fn value_of(family: Family, products: &[f64], bias: &[f64]) -> f64 {
    let score = products[0] + bias[0];
    if family == Family::Poisson {
        score.exp()
    } else {
        score
    }
}
