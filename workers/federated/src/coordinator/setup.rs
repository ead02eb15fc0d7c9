//! What comes before the first round of a new run, or of a resumed one.

use std::time::Duration;

use zerocopy::IntoBytes;

use super::aggregator::{Aggregate, Aggregator, exposed};
use super::checkpoint::{Checkpoint, ClientRecord, RunProgress};
use super::run::{Files, Run};
use super::strategy::Strategy;
use crate::learning::{ColumnSummary, GlobalModel, Optimiser, PrivateScales, Scaling, resolution};
use crate::ledger::LedgerTail;
use crate::limits::PRIVATE_SUMS;
use crate::net::Message;
use crate::protocol::{Instruction, Task, setup_digest};
use crate::{Error, Identity, Privacy};

/// How often a sum that the run cannot do without is tried.
const ATTEMPTS: usize = 3;

impl<'r, 'a> Run<'r, 'a> {
    pub(super) fn start(
        aggregator: &'r mut Aggregator<'a>,
        identity: &'r Identity,
        header: &[u8],
        files: Files,
        saved: Option<Checkpoint>,
    ) -> Result<Self, Error> {
        let config = aggregator.config;
        let (progress, (scaling, strategy)) = match saved {
            Some(mut saved) => {
                resume(aggregator, &mut saved);
                (saved.progress, (saved.scaling, saved.strategy))
            }
            None => {
                let mut progress = RunProgress {
                    records: vec![ClientRecord::default(); config.members.len()],
                    ledger: (config.plan.ledger).then(|| LedgerTail::header(header, identity)),
                    ..RunProgress::default()
                };
                let initial = initialise(aggregator, &mut progress.records)?;
                (progress, initial)
            }
        };
        let mut run = Run {
            aggregator,
            config,
            identity,
            files,
            progress,
            scaling,
            strategy,
            partial: None,
        };
        // A ledger that does not go with the checkpoint must stop the run before that is replaced.
        if !run.progress.history.is_empty() {
            run.write_ledger()?;
        }
        run.store()?;
        Ok(run)
    }
}

/// The sums from which a new run gets its scaling and its first step.
fn initialise(
    aggregator: &mut Aggregator<'_>,
    records: &mut [ClientRecord],
) -> Result<(Scaling, Strategy), Error> {
    let (config, plan) = (aggregator.config, &aggregator.config.plan);
    aggregator.clients.wait_for_stragglers(Duration::ZERO, None);
    let summary = match (plan.step, &plan.privacy) {
        (Some(_), _) => None,
        (None, Some(privacy)) => Some(estimate_privately(aggregator, privacy, records)?),
        (None, None) => Some(ColumnSummary::measure(config, |origins| {
            let sum = sum_over_all(aggregator, Task::Moments, origins.as_bytes())?;
            Ok((sum.words, sum.share, config.weight(&sum.survivors)))
        })?),
    };
    let scaling = summary.map_or_else(|| Scaling::raw(config), |it| Scaling::new(config, it));
    send_scaling(aggregator, &scaling);
    if !plan.algorithm.has_local_steps() {
        let optimiser = Optimiser::new(config, &scaling);
        return Ok((scaling, Strategy::FullBatch(optimiser)));
    }
    let mut global = GlobalModel::new(config, &scaling);
    if plan.is_measured() {
        let sum = sum_over_all(aggregator, Task::Smoothness, global.model.as_bytes())?;
        global.calibrate(&sum.metrics, sum.share);
    }
    Ok((scaling, Strategy::Averaging(global)))
}

/// Estimates the columns' centres and scales from noisy votes.
fn estimate_privately(
    aggregator: &mut Aggregator<'_>,
    privacy: &Privacy,
    records: &mut [ClientRecord],
) -> Result<ColumnSummary, Error> {
    let (config, plan) = (aggregator.config, &aggregator.config.plan);
    let mut scales = PrivateScales::new(config);
    let length = privacy.clip * PrivateScales::vote_length(config);
    let noise = |selected: usize, survivors: usize| {
        privacy.deviation(plan.noise_parties(selected)) / (survivors as f64).sqrt() / length
    };
    if !PrivateScales::can_learn(noise(plan.clients, plan.clients)) {
        tracing::warn!(
            "{} clients are too few to find the scales of {} features at this --dp-noise, so each \
             is taken to be about 1",
            plan.clients,
            config.columns.features
        );
        return Ok(scales.summary(config));
    }
    for number in 1..=PRIVATE_SUMS {
        let selected = aggregator.clients.wait_for_quorum()?;
        let outcome = aggregator.sum(Task::Votes, &selected, scales.query().as_bytes())?;
        for id in exposed(&outcome, &selected) {
            records[id.index()].releases += 1;
        }
        if let Ok(sum) = outcome {
            let range = privacy.range(plan.noise_parties(selected.len()));
            let worth = resolution(range) / sum.share / length;
            let votes = sum.payload().iter().map(|&word| f64::from(word) * worth);
            let noise = noise(selected.len(), sum.survivors.len());
            scales.update(votes, noise, number == PRIVATE_SUMS);
        }
    }
    Ok(scales.summary(config))
}

fn resume(aggregator: &mut Aggregator<'_>, saved: &mut Checkpoint) {
    let (rounds, records) = (saved.progress.history.len(), &mut saved.progress.records);
    tracing::info!("resuming after round {rounds}");
    aggregator.clients.fingerprints = records.iter().map(|it| it.fingerprint).collect();
    send_scaling(aggregator, &saved.scaling);
    if rounds < aggregator.config.plan.rounds as usize {
        // The round that was cut short may have been revealed.
        records.iter_mut().for_each(|record| record.releases += 1);
    }
    (aggregator.clients).wait_for_stragglers(aggregator.timeout, None);
}

fn send_scaling(aggregator: &mut Aggregator<'_>, scaling: &Scaling) {
    let (bytes, summarised) = (scaling.to_bytes(), scaling.summary.is_some());
    aggregator.setup_digest = setup_digest(&aggregator.federation, aggregator.config, &bytes);
    let message = Message::with(&Instruction::Scaling { summarised }, bytes);
    aggregator.clients.broadcast(message);
}

/// A sum over all who are available.
fn sum_over_all(
    aggregator: &mut Aggregator<'_>,
    task: Task,
    numbers: &[u8],
) -> Result<Aggregate, Error> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        let selected = aggregator.clients.wait_for_quorum()?;
        match aggregator.sum(task.clone(), &selected, numbers)? {
            Ok(sum) => return Ok(sum),
            Err(why) => last = why,
        }
    }
    Err(Error::run(format!("the run could not start: {last}")))
}
