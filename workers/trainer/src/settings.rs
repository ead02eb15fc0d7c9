//! What the user chooses about a training run.

use wiresum_data::RowShare;

use crate::error::ensure;
use crate::{Communicator, Error, Family};

/// How the objective is minimised.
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
)]
#[strum(serialize_all = "lowercase", parse_err_ty = Error, parse_err_fn = no_such_solver)]
#[non_exhaustive]
pub enum SolverKind {
    /// SAGA, and then Newton steps.
    #[default]
    Auto,
    /// Variance-reduced steps by mini-batches.
    Saga,
    /// Plain mini-batch stochastic gradient descent.
    Sgd,
    /// Newton's method.
    Newton,
}

fn no_such_solver(name: &str) -> Error {
    Error::no_such::<SolverKind>("solver", name)
}

/// What runs a rank's kernel. The ranks of a job need not agree on it.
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
)]
#[strum(serialize_all = "lowercase", parse_err_ty = Error, parse_err_fn = no_such_device)]
#[non_exhaustive]
pub enum Device {
    /// One core.
    #[default]
    Cpu,
    /// A GPU, through Vulkan. The variable `WIRESUM_GPU` picks one by number or name.
    Gpu,
}

fn no_such_device(name: &str) -> Error {
    Error::no_such::<Device>("device", name)
}

impl Device {
    pub(crate) fn validate(self) -> Result<(), Error> {
        ensure!(
            self != Self::Gpu || cfg!(feature = "gpu"),
            "this build has no GPU kernels; build it with `cargo build --release --features gpu`, \
             or give --device cpu"
        );
        Ok(())
    }
}

/// How the data is split among the ranks.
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
)]
#[strum(serialize_all = "lowercase", parse_err_ty = Error, parse_err_fn = no_such_parallelism)]
#[non_exhaustive]
pub enum Parallel {
    /// A rank holds some columns of every row, and their weights. Scores are summed.
    #[default]
    Model,
    /// A rank holds the rows of its [`RowShare`], and all weights. Gradients are summed.
    Data,
}

fn no_such_parallelism(name: &str) -> Error {
    Error::no_such::<Parallel>("parallelism", name)
}

impl Parallel {
    /// Whether a job that is split this way runs on `device`.
    pub fn check(self, device: Device) -> Result<(), Error> {
        ensure!(
            (self, device) != (Self::Data, Device::Gpu),
            "--parallel data runs on the CPU only; give --device cpu or --parallel model"
        );
        Ok(())
    }

    /// The rows of a rank.
    pub fn rows(self, communicator: &impl Communicator) -> RowShare {
        match self {
            Self::Model => RowShare::ALL,
            Self::Data => RowShare::new(communicator.rank(), communicator.world_size()),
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
    pub solver: SolverKind,
    /// The gap at which training stops, as a share of what the model gains over the bias alone.
    pub tol: f64,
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
    /// That of [`tol`](Self::tol).
    pub const DEFAULT_TOL: f64 = 1e-4;

    /// The defaults for a family.
    pub fn new(family: Family) -> Self {
        Self {
            family,
            l2: 1e-4,
            l1: 0.0,
            class_weights: None,
            solver: SolverKind::default(),
            tol: Self::DEFAULT_TOL,
            step: None,
            epochs: None,
            batch: None,
            micro_batch: None,
            pipeline: true,
            seed: 0,
            device: Device::default(),
        }
    }

    /// A fixed step asks for SAGA's own iterates, so no other solver follows it.
    pub fn solver_in_effect(&self) -> SolverKind {
        match (self.solver, self.step) {
            (SolverKind::Auto, Some(_)) => SolverKind::Saga,
            (solver, _) => solver,
        }
    }

    /// The error that rounding may leave in a feature. The L2 penalty bounds the weights, and so
    /// how far that can move a score.
    pub fn rounding_tolerance(l2: f64) -> f64 {
        (1e-4 * l2.sqrt()).min(1e-6)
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
            ensure!(
                (0.0..=MAX_WEIGHT).contains(&value),
                "{name} is {value:?}; give a number from 0 to {MAX_WEIGHT:e}"
            );
        }
        if let Some(step) = self.step {
            ensure!(
                step.is_finite() && step > 0.0,
                "--step is {step:?}; give a finite number above 0"
            );
            ensure!(
                self.solver != SolverKind::Newton,
                "--solver newton chooses its own steps; leave out --step"
            );
        }
        let tol = self.tol;
        ensure!(
            (LEAST_TOL..1.0).contains(&tol),
            "--tol is {tol:?}; give a number from {LEAST_TOL:e} to below 1"
        );
        for (name, rows) in [("--batch", self.batch), ("--micro-batch", self.micro_batch)] {
            ensure!(rows != Some(0), "{name} is 0; give 1 or more");
        }
        if let (Some(micro), Some(batch)) = (self.micro_batch, self.batch) {
            ensure!(
                micro <= batch,
                "--micro-batch {micro} is larger than --batch {batch}; a batch is made of micro-batches"
            );
        }
        Ok(())
    }
}

/// Sums in `f64` prove no smaller gap.
const LEAST_TOL: f64 = 1e-10;
/// The largest penalty or class weight.
const MAX_WEIGHT: f64 = 1e15;
