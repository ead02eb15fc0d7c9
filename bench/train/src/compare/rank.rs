//! A rank's side of a case, and what it leaves for the launcher.

use std::path::Path;

use serde::{Deserialize, Serialize};
use wiresum_bench_common::files;
use wiresum_data::Shard;
use wiresum_trainer::{Communicator, Input, LocalCommunicator, Settings, train};

use super::Case;
use super::run::{HistoryPoint, Run};
use crate::Error;

const CASE: &str = "case.json";

/// What one rank measured.
#[derive(Serialize, Deserialize)]
struct RankResult {
    run: Run,
    parameters: Parameters,
    first_column: usize,
    weights: Vec<f64>,
    bias: Vec<f64>,
}

/// The choices of rank 0.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parameters {
    pub(crate) batch: usize,
    pub(crate) micro_batch: usize,
    pub(crate) kernel: String,
}

/// What all ranks measured.
pub(crate) struct CaseResult {
    pub(crate) run: Run,
    pub(crate) parameters: Parameters,
    parts: Vec<RankResult>,
}

impl Case {
    /// The case that the launcher has left in `folder`.
    pub fn read(folder: &Path) -> Result<Case, Error> {
        Ok(files::read_json(&folder.join(CASE))?)
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<(), Error> {
        Ok(files::write_json(&folder.join(CASE), self)?)
    }

    /// Trains as one rank, on data and with settings that follow this case.
    pub fn run(
        &self,
        communicator: &mut impl Communicator,
        input: &Input<'_>,
        settings: &Settings,
        folder: &Path,
    ) -> Result<(), Error> {
        let outcome = if self.unconnected {
            let shard = Shard::new(0, input.shard.matrix.clone());
            // All start together, so that they compete for memory as connected workers do.
            let ticket = communicator.start_sum(&[0])?;
            communicator.wait_sum(ticket, &mut [0])?;
            let input = Input::new(&shard, input.targets);
            train(&mut LocalCommunicator::new(), &input, settings, |_| {})?
        } else {
            train(communicator, input, settings, |_| {})?
        };
        let history = outcome.history.iter().map(|epoch| HistoryPoint {
            epoch: epoch.epoch,
            seconds: epoch.seconds,
            objective: epoch.objective,
        });
        let mut run = Run::new(outcome.seconds, outcome.wait_seconds, outcome.objective);
        run.metrics.epochs = Some(outcome.epochs);
        run.metrics.epoch_seconds = crate::report::epoch_seconds(&outcome);
        let samples = input.targets.rows() as f64 * outcome.epochs as f64;
        run.metrics.samples_per_second = Some(samples / outcome.seconds.max(1e-9));
        run.history = history.collect();
        let kept = self.keep_weights.then_some(outcome.coefficients);
        let kept = kept.unwrap_or_default();
        let part = RankResult {
            run,
            parameters: Parameters {
                batch: outcome.batch,
                micro_batch: outcome.micro_batch,
                kernel: outcome.kernel,
            },
            first_column: input.shard.columns.start,
            weights: kept.weights,
            bias: kept.bias,
        };
        Ok(files::write_json(
            &folder.join(part_name(communicator.rank())),
            &part,
        )?)
    }
}

fn part_name(rank: usize) -> String {
    format!("rank-{rank}.json")
}

impl CaseResult {
    /// A run is as slow as its slowest rank. Its share of waiting is the mean of all.
    pub(crate) fn collect(case: &Case, folder: &Path) -> Result<CaseResult, Error> {
        let read = |rank| files::take_json::<RankResult>(&folder.join(part_name(rank)));
        let parts: Vec<_> = (0..case.workers).map(read).collect::<Result<_, _>>()?;
        let rate = |part: &&RankResult| part.run.metrics.samples_per_second.unwrap_or(0.0);
        let slowest = parts.iter().min_by(|a, b| rate(a).total_cmp(&rate(b)));
        let mut run = slowest.expect("a case has workers").run.clone();
        let waited: f64 = parts.iter().map(|part| part.run.metrics.wait_seconds).sum();
        run.metrics.wait_seconds = waited / parts.len() as f64;
        run.metrics.compute_seconds = run.seconds - run.metrics.wait_seconds;
        let parameters = parts[0].parameters.clone();
        Ok(CaseResult {
            run,
            parameters,
            parts,
        })
    }

    /// The model, in the layout of [`Problem`](super::problem::Problem).
    pub(crate) fn weights(&self, features: usize) -> Vec<f64> {
        let outputs = self.parts[0].bias.len();
        let mut all = vec![0.0; outputs * (features + 1)];
        for part in &self.parts {
            let columns = part.weights.len() / outputs;
            for (output, row) in all.chunks_mut(features + 1).enumerate() {
                let mine = &part.weights[output * columns..][..columns];
                for (weight, &value) in row[part.first_column..].iter_mut().zip(mine) {
                    *weight = value;
                }
                row[features] = part.bias[output];
            }
        }
        all
    }
}
