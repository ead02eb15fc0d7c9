//! The result of a training run, as JSON and as text.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use wiresum_collective::Group;
use wiresum_trainer::model::TestScore;
use wiresum_trainer::{Epoch, NonConvergence, Outcome};

use super::progress::figure;

#[derive(Debug, Serialize)]
pub(crate) struct Summary {
    objective: f64,
    epochs: usize,
    passes: usize,
    converged: bool,
    gap: Option<f64>,
    separable: bool,
    train_seconds: f64,
    compute_seconds: f64,
    wait_seconds: f64,
    samples_per_second: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test_rmse: Option<f64>,
    workers: usize,
    engine: String,
    transport: String,
    kernel: String,
    allreduces: u64,
    retransmits: u64,
    history: Vec<Epoch>,
    #[serde(skip)]
    pub(super) output: Option<PathBuf>,
}

/// What training sent through the switch.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) allreduces: u64,
    /// Of all ranks together.
    pub(super) retransmits: u64,
}

impl Summary {
    pub(super) fn new(
        outcome: &Outcome,
        rows: usize,
        group: Option<&Group>,
        traffic: Traffic,
    ) -> Summary {
        let samples = rows as f64 * outcome.passes as f64;

        Summary {
            objective: outcome.objective,
            epochs: outcome.epochs,
            passes: outcome.passes,
            converged: outcome.converged,
            gap: outcome.gap,
            separable: outcome.shortfall == Some(NonConvergence::Separable),
            train_seconds: outcome.seconds,
            compute_seconds: outcome.seconds - outcome.wait_seconds,
            wait_seconds: outcome.wait_seconds,
            samples_per_second: samples / outcome.seconds.max(1e-9),
            test_accuracy: None,
            test_rmse: None,
            workers: group.map_or(1, Group::world_size),
            engine: group.map_or("none", Group::engine).into(),
            transport: group.map_or("none".into(), |group| group.transport().to_string()),
            kernel: outcome.kernel.clone(),
            allreduces: traffic.allreduces,
            retransmits: traffic.retransmits,
            history: outcome.history.clone(),
            output: None,
        }
    }

    pub(super) fn set_test(&mut self, score: Option<TestScore>) {
        match score {
            Some(TestScore::Accuracy(accuracy)) => self.test_accuracy = Some(accuracy),
            Some(TestScore::Rmse(rmse)) => self.test_rmse = Some(rmse),
            _ => {}
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |name: &str, value: String| writeln!(f, "{name:<15}{value}");
        let state = match (self.converged, self.separable) {
            (true, _) => "converged",
            (_, true) => "separable classes, so no optimum",
            _ => "not converged",
        };
        line("objective", figure(self.objective))?;
        line("epochs", format!("{} ({state})", self.epochs))?;
        if let Some(accuracy) = self.test_accuracy {
            line("test accuracy", format!("{:.2}%", 100.0 * accuracy))?;
        }
        if let Some(rmse) = self.test_rmse {
            line("test RMSE", figure(rmse))?;
        }
        let (seconds, rate) = (self.train_seconds, self.samples_per_second);
        line(
            "training",
            format!(
                "{seconds:.3} s, {rate:.0} samples/s, kernel {}",
                self.kernel
            ),
        )?;
        if self.engine != "none" {
            let (workers, engine, transport) = (self.workers, &self.engine, &self.transport);
            line(
                "workers",
                format!("{workers}, engine {engine}, transport {transport}"),
            )?;
            let (calls, again) = (self.allreduces, self.retransmits);
            line(
                "AllReduces",
                format!("{calls}, with {again} packets sent again"),
            )?;
        }
        match &self.output {
            Some(path) => line("model", path.display().to_string()),
            None => Ok(()),
        }
    }
}
