//! What a run says of itself. The field names are those of the JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wiresum_trainer::Family;

use crate::Algorithm;
use crate::config::{ClientId, Configuration};
use crate::data::Rows;
use crate::learning::{Evaluator, Scaling, StopReason};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub model: String,
    pub algorithm: Algorithm,
    pub topology: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    pub secure: bool,
    /// Those that were run.
    pub rounds: u32,
    /// The model is shown to be near the optimum of all clients' rows.
    pub converged: bool,
    /// Rounds with too few survivors, which revealed and changed nothing.
    pub aborted_rounds: usize,
    pub parameters: usize,
    /// Of the final model, on the rows of all who were there at the end.
    pub objective: Option<f64>,
    #[serde(flatten)]
    pub test: TestScore,
    pub train_seconds: f64,
    /// Values that did not fit the fixed-point range.
    pub clipped: u64,
    /// That of the client who took part most often.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delta: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<String>,
    /// In gossip, the peers whose models are in the final mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peers_at_end: Option<usize>,
    /// How far their models were from that mean, over its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disagreement: Option<f64>,
    pub clients: Vec<ClientReport>,
    pub history: Vec<RoundReport>,
}

impl Report {
    pub(crate) fn new(config: &Configuration, history: Vec<RoundReport>) -> Report {
        let client = |id| ClientReport::new(config, id);
        Report {
            model: config.plan.model.to_string(),
            algorithm: config.algorithm(),
            secure: config.plan.secure,
            rounds: history.len() as u32,
            aborted_rounds: history.iter().filter(|round| round.survivors == 0).count(),
            parameters: config.parameters(),
            train_seconds: history.iter().map(|round| round.seconds).sum(),
            clipped: history.iter().map(|round| round.clipped).sum(),
            clients: config.ids().map(client).collect(),
            history,
            ..Report::default()
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TestScore {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test_rmse: Option<f64>,
}

impl TestScore {
    /// For people, if there is a score. A model has one kind only.
    pub fn describe(&self) -> Option<String> {
        let accuracy = |share| format!("test accuracy {:.2}%", 100.0 * share);
        let rmse = self.test_rmse.map(|error| format!("test RMSE {error:.6}"));
        self.test_accuracy.map(accuracy).or(rmse)
    }
}

/// Scores models on a test file, if there is one.
/// It has the share of the file's rows that it holds. The others count as wrong.
pub(crate) struct TestSet<'a>(Option<(Evaluator<'a>, f64)>);

impl<'a> TestSet<'a> {
    pub(crate) fn new(
        config: &Configuration,
        test: &'a Option<(Rows, usize)>,
        scaling: &Scaling,
    ) -> Self {
        let held = |(rows, all): &'a (Rows, usize)| {
            let share = rows.targets.len() as f64 / *all as f64;
            (Evaluator::new(config, rows, scaling), share)
        };
        TestSet(test.as_ref().map(held))
    }

    pub(crate) fn score(&self, point: impl FnOnce() -> Vec<f64>) -> TestScore {
        let Some((evaluator, held)) = &self.0 else {
            return TestScore::default();
        };
        let error = evaluator.error(&point()) * held + (1.0 - held);
        let (test_accuracy, test_rmse) = accuracy_or_rmse(evaluator.family, error);
        TestScore {
            test_accuracy,
            test_rmse,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RoundReport {
    pub round: u32,
    /// What this round took, testing excluded.
    pub seconds: f64,
    pub asked: usize,
    /// Those whose updates are in the sum. None, if the round was aborted.
    pub survivors: usize,
    pub clipped: u64,
    /// Of the model that the round began with, on the survivors' rows.
    pub objective: Option<f64>,
    /// That model was worse than an earlier one, to which the run went back.
    #[serde(default)]
    pub undone: bool,
    /// Of the model that it ended with.
    #[serde(flatten)]
    pub test: TestScore,
}

impl RoundReport {
    pub(crate) fn new(round: u32) -> RoundReport {
        RoundReport {
            round,
            ..RoundReport::default()
        }
    }

    /// For the log.
    pub(crate) fn line(&self, rounds: u32) -> String {
        let (round, survivors, asked) = (self.round, self.survivors, self.asked);
        let figures = [
            (self.objective).map(|value| format!(", objective {value:.6}")),
            self.undone.then(|| " (undone)".into()),
            self.test.describe().map(|score| format!(", {score}")),
        ];
        let figures: String = figures.into_iter().flatten().collect();
        format!("round {round} of {rounds}: {survivors} of {asked} clients{figures}")
    }
}

/// Only a client itself knows the optional fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClientReport {
    pub name: String,
    pub rows: usize,
    /// The rounds in which its update counted.
    pub rounds: u32,
    /// Its rows of each class.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, usize>>,
    /// Of the final model on its own rows, like the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rmse: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    /// Updates that differential privacy clipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clipped_updates: Option<u32>,
    /// What the coordinator says of the final model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub converged: Option<bool>,
}

impl ClientReport {
    pub(crate) fn new(config: &Configuration, id: ClientId) -> ClientReport {
        let member = config.member(id);
        ClientReport {
            name: member.party.name.clone(),
            rows: member.rows,
            ..ClientReport::default()
        }
    }

    /// Adds what only the client knows: its targets, and the final model's mean error on them.
    pub(crate) fn describe(&mut self, config: &Configuration, targets: &[f64], error: f64) {
        (self.accuracy, self.rmse) = accuracy_or_rmse(config.plan.model, error);
        self.labels = config.plan.model.is_classifier().then(|| {
            let mut counts = vec![0; config.classes.len()];
            (targets.iter()).for_each(|&class| counts[class as usize] += 1);
            let all = config.classes.iter().cloned().zip(counts);
            all.filter(|&(_, count)| count > 0).collect()
        });
    }
}

/// Says why a model is not known to be the optimum.
pub(crate) fn warn_unconverged(
    config: &Configuration,
    stop_reason: Option<StopReason>,
    rounds: usize,
) {
    let outliers;
    let plan = &config.plan;
    let why = match stop_reason {
        Some(StopReason::Converged) => return,
        Some(StopReason::Separable) => {
            "the classes are separable, so there is no optimum; give --l2"
        }
        Some(StopReason::Outliers(feature)) => {
            outliers = format!(
                "{} has values that dwarf its others; if they stand for missing ones, replace them",
                config.columns.describe(feature)
            );
            &outliers
        }
        _ if plan.privacy.is_some() => {
            return tracing::info!("with differential privacy, convergence is not checked");
        }
        _ if plan.step.is_some() => "with --step, convergence is not checked",
        _ if plan.l2 == 0.0 && !config.is_newton() => "only newton can show that without --l2",
        Some(StopReason::Stalled) => {
            "no step lowers the objective any further; a larger --l2 may help"
        }
        None if matches!(plan.algorithm, Algorithm::FedAvg | Algorithm::FedProx) => {
            "where clients' data differ, only newton, lbfgs and scaffold reach the optimum"
        }
        None => "allow more --rounds",
    };
    tracing::warn!("the model is not known to have converged after {rounds} rounds: {why}");
}

fn accuracy_or_rmse(family: Family, error: f64) -> (Option<f64>, Option<f64>) {
    match family.is_classifier() {
        true => (Some((1.0 - error).clamp(0.0, 1.0)), None),
        false => (None, Some(error.sqrt()).filter(|rmse| rmse.is_finite())),
    }
}
