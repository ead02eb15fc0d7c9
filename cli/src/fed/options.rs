//! Options that several `fed` commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use wiresum_collective::{Options, Protocol, Transport, parse_timeout};
use wiresum_data::{Destination, Dialect, Source};
use wiresum_federated::{
    Algorithm, LocalWork, MAX_ROUNDS, Privacy, SAFE_THRESHOLD, Timeouts, TrainingPlan,
};
use wiresum_trainer::Family;

use crate::failure::Failure;
use crate::placement::PortOptions;

pub(super) const FILES: &str = "Files";
pub(super) const NETWORK: &str = "The network";
const TRAINING: &str = "Training";
const AGGREGATION: &str = "Aggregation";

/// For algorithms that stop by themselves, and for those with local steps.
const FULL_BATCH_ROUNDS: usize = 1000;
const AVERAGING_ROUNDS: u32 = 20;

pub(super) const TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const WAIT: Duration = Duration::from_secs(600);

#[derive(Args, Debug)]
pub(super) struct TrainingOptions {
    /// The most rounds [default: 1000 for newton and lbfgs, or more with --sample; else 20]
    #[arg(long, value_name = "R", help_heading = TRAINING)]
    rounds: Option<u32>,
    /// Stop once this share of the gain over a constant is left; 0 runs all rounds [default: 1e-8
    /// for newton, else 1e-4]
    #[arg(long, value_name = "GAP", allow_hyphen_values = true, help_heading = TRAINING)]
    tol: Option<f64>,
    /// logistic, linear, svm, poisson or softmax
    #[arg(long, default_value_t, help_heading = TRAINING)]
    model: Family,
    /// The weight of the L2 penalty
    #[arg(long, value_name = "WEIGHT", default_value = "1e-4", allow_hyphen_values = true, help_heading = TRAINING)]
    l2: f64,
    /// newton, lbfgs or scaffold, which reach the optimum, or fedavg or fedprox. auto is newton up
    /// to 1,024 parameters and lbfgs beyond, unless other options need local steps
    #[arg(long, default_value_t, help_heading = TRAINING)]
    algorithm: Algorithm,
    /// How hard fedprox pulls towards the global model [default: 0.01]
    #[arg(long, value_name = "WEIGHT", allow_hyphen_values = true, help_heading = TRAINING)]
    mu: Option<f64>,
    /// A round's steps, as passes over the clients' mean number of rows [default: 1, and at
    /// least 20 steps]
    #[arg(long, value_name = "N", help_heading = TRAINING)]
    local_epochs: Option<u32>,
    /// A round's steps
    #[arg(long, value_name = "N", conflicts_with = "local_epochs", help_heading = TRAINING)]
    local_steps: Option<u32>,
    /// Rows in a step [default: 64, or more for sparse data]
    #[arg(long, value_name = "ROWS", help_heading = TRAINING)]
    batch: Option<usize>,
    /// Plain SGD of this step size on the raw features [default: chosen and adapted, on
    /// standardised features]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true, help_heading = TRAINING)]
    step: Option<f64>,
    /// Decides the order of the rows, who is selected, and all else but keys and masks
    #[arg(long, value_name = "N", default_value_t, help_heading = TRAINING)]
    seed: u64,
    /// Admit files whose columns or labels are named differently. A column that a file lacks
    /// counts as 0 there
    #[arg(long, help_heading = FILES)]
    allow_mismatch: bool,
}

impl TrainingOptions {
    pub(super) fn plan(
        &self,
        clients: usize,
        aggregation: Option<&AggregationOptions>,
        gossips: bool,
    ) -> Result<TrainingPlan, Failure> {
        let mut plan = TrainingPlan::new(self.model, clients, AVERAGING_ROUNDS);
        plan.mu = match (self.algorithm, self.mu) {
            (Algorithm::FedProx, mu) => mu.unwrap_or(0.01),
            (_, None) => 0.0,
            (_, Some(_)) => return Err(Failure::usage("--mu is for --algorithm fedprox")),
        };
        let epochs = self.local_epochs.map(LocalWork::Epochs);
        plan.work = (epochs.or(self.local_steps.map(LocalWork::Steps))).unwrap_or_default();
        (plan.l2, plan.algorithm, plan.seed) = (self.l2, self.algorithm, self.seed);
        (plan.batch, plan.step) = (self.batch, self.step);
        (plan.tol, plan.allow_mismatch) = (self.tol, self.allow_mismatch);
        if let Some(aggregation) = aggregation {
            aggregation.add_to(&mut plan)?;
        }
        if plan.algorithm == Algorithm::Auto {
            if gossips || plan.step.is_some() || plan.privacy.is_some() {
                plan.algorithm = Algorithm::FedAvg;
            } else if plan.needs_local_steps() {
                plan.algorithm = Algorithm::Scaffold;
            }
        }
        if !plan.algorithm.has_local_steps() {
            let turns = clients.div_ceil(plan.sample.max(1)).max(1);
            plan.rounds = FULL_BATCH_ROUNDS
                .saturating_mul(turns)
                .min(MAX_ROUNDS as usize) as u32;
        } else if plan.secure && plan.sample == SAFE_THRESHOLD {
            // Clients refuse a sum of two. Stored runs of these algorithms mean a majority by
            // `None`.
            plan.threshold.get_or_insert(SAFE_THRESHOLD);
        }
        plan.rounds = self.rounds.unwrap_or(plan.rounds);
        Ok(plan)
    }
}

#[derive(Args, Debug)]
pub(super) struct AggregationOptions {
    /// The clients that a round selects: a number, or a share below 1 [default: all]
    #[arg(long, value_name = "K", allow_hyphen_values = true, help_heading = AGGREGATION)]
    sample: Option<f64>,
    /// Mask the updates, so that only their sum is ever seen
    #[arg(long, help_heading = AGGREGATION)]
    secure: bool,
    /// Abort a round with fewer survivors [default: a majority of those selected with --secure,
    /// --ledger or --dp-noise, else 1; with --secure at least 3, if so many are selected]
    #[arg(long, value_name = "K", help_heading = AGGREGATION)]
    threshold: Option<usize>,
    /// Differential privacy: noise of this many times --dp-clip in each sum
    #[arg(long, value_name = "MULTIPLIER", allow_hyphen_values = true, help_heading = AGGREGATION)]
    dp_noise: Option<f64>,
    /// The largest L2 norm of a client's update
    #[arg(long, value_name = "NORM", default_value = "1", requires = "dp_noise", allow_hyphen_values = true, help_heading = AGGREGATION)]
    dp_clip: f64,
    /// The δ at which ε is reported
    #[arg(long, value_name = "DELTA", default_value = "1e-5", requires = "dp_noise", allow_hyphen_values = true, help_heading = AGGREGATION)]
    dp_delta: f64,
    /// Keep a signed record of every round here
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    pub(super) ledger: Option<PathBuf>,
}

impl AggregationOptions {
    fn add_to(&self, plan: &mut TrainingPlan) -> Result<(), Failure> {
        plan.sample = match self.sample {
            None => plan.clients,
            Some(share) if share > 0.0 && share < 1.0 => {
                ((share * plan.clients as f64).round() as usize).max(1)
            }
            Some(count) if count >= 1.0 && count.fract() == 0.0 => count as usize,
            Some(other) => {
                return Err(Failure::usage(format!(
                    "--sample is {other}; give a whole number of clients, or a share between 0 and 1"
                )));
            }
        };
        let (clip, delta) = (self.dp_clip, self.dp_delta);
        plan.privacy = self.dp_noise.map(|noise| Privacy { clip, noise, delta });
        (plan.secure, plan.threshold, plan.ledger) =
            (self.secure, self.threshold, self.ledger.is_some());
        Ok(())
    }
}

#[derive(Args, Debug)]
pub(super) struct ResultOptions {
    /// Score the model on this file after every round
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    test: Option<PathBuf>,
    /// The labels of an IDX or .npy test file [default: by MNIST's file names]
    #[arg(long, value_name = "FILE", requires = "test", help_heading = FILES)]
    test_labels: Option<PathBuf>,
    /// Write the model here, as safetensors
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    pub(super) output: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub(super) json: bool,
}

impl ResultOptions {
    pub(super) fn test(&self, dialect: Dialect) -> Option<Source> {
        let mut test = Source::new(self.test.as_ref()?);
        test.labels = self.test_labels.clone();
        test.dialect = dialect;
        Some(test)
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.test.iter().chain(&self.test_labels)
    }
}

/// Refuses to write one file twice, or over one that is read.
pub(super) fn refuse_overlap<'a>(
    outputs: &[&'a Option<PathBuf>],
    inputs: impl Iterator<Item = &'a PathBuf>,
) -> Result<(), Failure> {
    let mut taken: Vec<&Path> = inputs.map(PathBuf::as_path).collect();
    for output in outputs.iter().copied().flatten() {
        let place = Destination::check(output, "file").map_err(Failure::usage)?;
        if !place.is_stream() && taken.iter().any(|other| place.is(other)) {
            return Err(Failure::usage(format!(
                "{} is named twice, and would be overwritten; give each file its own name",
                output.display()
            )));
        }
        taken.push(output);
    }
    Ok(())
}

#[derive(Args, Debug)]
pub(super) struct TimeoutOptions {
    /// How long another party or the switch may be silent [default: 30]
    #[arg(long, value_name = "SECONDS", env = "WIRESUM_TIMEOUT", value_parser = parse_timeout, help_heading = NETWORK)]
    timeout: Option<Duration>,
    /// How long to wait for others to come, or to come back [default: 600]
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout, help_heading = NETWORK)]
    wait: Option<Duration>,
}

impl TimeoutOptions {
    pub(super) fn timeouts(&self) -> Timeouts {
        Timeouts {
            timeout: self.timeout.unwrap_or(TIMEOUT),
            wait: self.wait.unwrap_or(WAIT),
        }
    }
}

#[derive(Args, Debug)]
pub(super) struct SwitchOptions {
    /// A running switch, of any engine [default: one that the coordinator runs or names]
    #[arg(long, value_name = "HOST:PORT", env = "WIRESUM_SWITCH", help_heading = NETWORK)]
    switch: Option<String>,
    /// The switch's key
    #[arg(long, value_name = "FILE", env = "WIRESUM_KEY_FILE", help_heading = NETWORK)]
    pub(super) key_file: Option<PathBuf>,
    /// How to send: udp (the default), verbs (RDMA; implies roce), or as root afxdp or dpdk [env: WIRESUM_TRANSPORT]
    #[arg(long, help_heading = NETWORK)]
    transport: Option<Transport>,
    /// The wire format: native (the default) or roce [env: WIRESUM_PROTOCOL]
    #[arg(long, help_heading = NETWORK)]
    protocol: Option<Protocol>,
    /// The interface that leads to the switch [env: WIRESUM_IFACE, or by the route]
    #[arg(long, value_name = "NAME", help_heading = NETWORK)]
    iface: Option<String>,
    #[command(flatten)]
    port: PortOptions,
}

impl SwitchOptions {
    pub(super) fn options(&self, timeouts: Timeouts) -> Options {
        let mut options = self.port.options();
        (options.switch, options.key_file) = (self.switch.clone(), self.key_file.clone());
        (options.transport, options.protocol) = (self.transport, self.protocol);
        (options.interface, options.timeout) = (self.iface.clone(), Some(timeouts.timeout));
        options
    }
}

/// Checks the form of an address whose host may not be up, or known, yet.
pub(super) fn parse_address(text: &str) -> Result<String, String> {
    let port = text.trim().rsplit_once(':').filter(|it| !it.0.is_empty());
    match port.and_then(|(_, port)| port.parse::<u16>().ok()) {
        Some(1..) => Ok(text.trim().into()),
        _ => Err("give HOST:PORT, such as hub:9481".into()),
    }
}
