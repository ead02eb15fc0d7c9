//! The options that say what is trained and how, whatever the data comes from.

use clap::Args;
use wiresum_data::Bits;
use wiresum_trainer::model::ClassWeights;
use wiresum_trainer::{Device, Family, Parallel, Settings, SolverKind};

use crate::failure::Failure;

const MODEL: &str = "The model";
const SOLVER: &str = "The solver";

#[derive(Args, Debug)]
pub(crate) struct TrainOptions {
    /// logistic, linear, svm, poisson or softmax
    #[arg(long, default_value_t, help_heading = MODEL)]
    model: Family,
    /// The weight of the L2 penalty
    #[arg(long, value_name = "WEIGHT", default_value = "1e-4", allow_hyphen_values = true, help_heading = MODEL)]
    l2: f64,
    /// The weight of the L1 penalty
    #[arg(long, value_name = "WEIGHT", default_value = "0", allow_hyphen_values = true, help_heading = MODEL)]
    l1: f64,
    /// `balanced`, or LABEL:WEIGHT pairs such as 1:5,-1:1
    #[arg(long, value_name = "WEIGHTS", allow_hyphen_values = true, help_heading = MODEL)]
    pub(crate) class_weight: Option<ClassWeights>,

    /// auto (saga, and then newton), saga, newton or sgd
    #[arg(long, default_value_t, help_heading = SOLVER)]
    solver: SolverKind,
    /// The gap to the optimum at which training stops, as a share of what the model gains over a
    /// constant
    #[arg(long, value_name = "GAP", default_value = "1e-4", allow_hyphen_values = true, help_heading = SOLVER)]
    tol: f64,
    /// A fixed step size [default: chosen and adapted]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, help_heading = SOLVER)]
    step: Option<f64>,
    /// Stop after this many epochs, if training has not converged before
    #[arg(long, value_name = "N", help_heading = SOLVER)]
    epochs: Option<usize>,
    /// Rows between two changes of the weights [default: chosen]
    #[arg(long, value_name = "ROWS", help_heading = SOLVER)]
    batch: Option<usize>,
    /// Rows in one AllReduce [default: chosen]
    #[arg(long, value_name = "ROWS", help_heading = SOLVER)]
    micro_batch: Option<usize>,
    /// `off` waits for each AllReduce before it starts the next: slower, with the same weights
    #[arg(long, value_parser = ["on", "off"], default_value = "on", help_heading = SOLVER)]
    pipeline: String,
    /// `model` gives each worker some features and sums scores; `data` gives it some rows and
    /// sums gradients
    #[arg(long, value_name = "model|data", default_value_t, help_heading = SOLVER)]
    pub(crate) parallel: Parallel,
    /// Decides the order of the rows
    #[arg(long, value_name = "N", default_value_t, help_heading = SOLVER)]
    seed: u64,
    /// cpu or gpu. Ranks may differ in it. WIRESUM_GPU picks a GPU by number or name
    #[arg(long, env = "WIRESUM_DEVICE", default_value_t, help_heading = SOLVER)]
    device: Device,
    /// Round the training features to 1 to 8 bits, which makes dense data smaller and faster
    #[arg(long, value_name = "1..8|32", default_value_t, help_heading = SOLVER)]
    pub(crate) bits: Bits,

    /// Print the result as one JSON object
    #[arg(long)]
    pub(crate) json: bool,
}

impl TrainOptions {
    /// The settings, checked. Class weights are left out, since they depend on the labels.
    pub(crate) fn settings(&self) -> Result<Settings, Failure> {
        let mut settings = Settings::new(self.model);
        settings.l2 = self.l2;
        settings.l1 = self.l1;
        settings.solver = self.solver;
        settings.tol = self.tol;
        settings.step = self.step;
        settings.epochs = self.epochs;
        settings.batch = self.batch;
        settings.micro_batch = self.micro_batch;
        settings.pipeline = self.pipeline == "on";
        settings.seed = self.seed;
        settings.device = self.device;
        settings.validate()?;
        self.parallel.check(self.device)?;
        Ok(settings)
    }
}
