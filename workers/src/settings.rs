//! What the user chooses about a training run.

use std::fmt;
use std::str::FromStr;

use crate::{Device, Error, Family};

/// How a mini-batch's gradient becomes a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Solver {
    /// Variance-reduced steps, which converge to the optimum.
    #[default]
    Saga,
    /// Plain mini-batch stochastic gradient descent.
    Sgd,
}

impl fmt::Display for Solver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Saga => "saga",
            Self::Sgd => "sgd",
        })
    }
}

impl FromStr for Solver {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "saga" => Ok(Self::Saga),
            "sgd" => Ok(Self::Sgd),
            _ => Err(Error::Invalid(format!(
                "there is no solver {name:?}; choose saga or sgd"
            ))),
        }
    }
}

/// The objective and how to minimise it. All ranks of a job need the same settings.
///
/// The objective is `mean(c·loss(y, w·x + b)) + l2/2·‖w‖² + l1·‖w‖₁` on the raw features, where
/// `c` is the weight of the row's class.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// The loss.
    pub family: Family,
    /// The weight of the L2 penalty; 1e-4 by default.
    pub l2: f64,
    /// The weight of the L1 penalty; 0 by default.
    pub l1: f64,
    /// One weight a class, for classifiers. `None` weighs every class 1.
    pub class_weights: Option<Vec<f64>>,
    /// The solver.
    pub solver: Solver,
    /// A fixed step size. `None` has it chosen and adapted.
    pub step: Option<f64>,
    /// The most epochs to run. `None` stands for the default cap.
    pub epochs: Option<usize>,
    /// Rows between two changes of the weights. `None` has it chosen.
    pub batch: Option<usize>,
    /// Rows in one AllReduce. `None` has it chosen.
    pub micro_batch: Option<usize>,
    /// Whether several micro-batches may be in flight, as by default. It changes no weight.
    pub pipeline: bool,
    /// Decides the order of the rows.
    pub seed: u64,
    /// What this rank computes on. Ranks may differ in it.
    pub device: Device,
}

impl Settings {
    /// The defaults for a family.
    pub fn new(family: Family) -> Self {
        Self {
            family,
            l2: 1e-4,
            l1: 0.0,
            class_weights: None,
            solver: Solver::default(),
            step: None,
            epochs: None,
            batch: None,
            micro_batch: None,
            pipeline: true,
            seed: 0,
            device: Device::default(),
        }
    }

    /// Checks the ranges that do not depend on the data, so that a caller can refuse before
    /// it loads any.
    pub fn validate(&self) -> Result<(), Error> {
        self.device.validate()?;
        let class_weights = self.class_weights.iter().flatten();
        let weights = [("--l2", self.l2), ("--l1", self.l1)]
            .into_iter()
            .chain(class_weights.map(|&weight| ("--class-weight", weight)));
        for (name, value) in weights {
            if !(0.0..=MAX_WEIGHT).contains(&value) {
                return Err(Error::Invalid(format!(
                    "{name} is {value:?}; give a number from 0 to {MAX_WEIGHT:e}"
                )));
            }
        }
        if let Some(step) = self.step.filter(|step| !(step.is_finite() && *step > 0.0)) {
            return Err(Error::Invalid(format!(
                "--step is {step:?}; give a finite number above 0"
            )));
        }
        for (name, rows) in [("--batch", self.batch), ("--micro-batch", self.micro_batch)] {
            if rows == Some(0) {
                return Err(Error::Invalid(format!("{name} is 0; give 1 or more")));
            }
        }
        match (self.micro_batch, self.batch) {
            (Some(micro), Some(batch)) if micro > batch => Err(Error::Invalid(format!(
                "--micro-batch {micro} is larger than --batch {batch}; a batch is made of micro-batches"
            ))),
            _ => Ok(()),
        }
    }
}

/// The largest penalty or class weight.
const MAX_WEIGHT: f64 = 1e15;
