//! What comes before the first round of a new run, or of a resumed one.

use std::sync::Arc;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::aggregator::{Aggregate, Aggregator};
use super::checkpoint::{ClientRecord, RunProgress};
use super::strategy::Strategy;
use crate::learning::{
    ColumnSummary, GlobalModel, Metrics, Optimiser, PrivateScales, Scaling, resolution,
};
use crate::limits::PRIVATE_SUMS;
use crate::net::Message;
use crate::protocol::{Instruction, Participation, Task, setup_digest};
use crate::{Error, Privacy};

/// How often a sum that the run cannot do without is tried.
const ATTEMPTS: usize = 3;

/// The sums from which a new run gets its scaling and its first step.
pub(super) fn start(
    aggregator: &mut Aggregator<'_>,
    records: &mut [ClientRecord],
) -> Result<(Scaling, Strategy), Error> {
    let (config, plan) = (aggregator.config, &aggregator.config.plan);
    aggregator.clients.wait_for_stragglers(Duration::ZERO, None);
    let scaling = match (plan.step, &plan.privacy) {
        (Some(_), _) => Scaling::raw(config),
        (None, Some(privacy)) => {
            Scaling::new(config, estimate_privately(aggregator, privacy, records)?)
        }
        (None, None) => {
            let moments = |origins: &[f64]| {
                let (aggregate, share) =
                    aggregate_all(aggregator, Task::Moments, origins.as_bytes().into())?;
                Ok((aggregate.words, share, config.weight(aggregate.survivors)))
            };
            Scaling::new(config, ColumnSummary::measure(config, moments)?)
        }
    };
    send_scaling(aggregator, &scaling);
    if !plan.algorithm.has_local_steps() {
        let optimiser = Optimiser::new(config, &scaling);
        return Ok((scaling, Strategy::FullBatch(optimiser)));
    }
    let mut global = GlobalModel::new(config, &scaling);
    if plan.is_measured() {
        let (aggregate, share) =
            aggregate_all(aggregator, Task::Smoothness, global.model.as_bytes().into())?;
        global.calibrate(&Metrics::split(&aggregate.words).1, share);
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
        let query = scales.query().as_bytes().into();
        let outcome =
            aggregator.sum(Task::Votes, &selected, query, |_| Participation::default())?;
        let exposed = outcome
            .as_ref()
            .map_or(&selected, |aggregate| &aggregate.survivors);
        (exposed.iter()).for_each(|id| records[id.index()].releases += 1);
        if let Ok(aggregate) = outcome {
            let range = privacy.range(plan.noise_parties(selected.len()));
            let worth = resolution(range) / aggregate.share(config, &selected) / length;
            let words = Metrics::split(&aggregate.words).0.iter();
            scales.update(
                words.map(|&word| f64::from(word) * worth),
                noise(selected.len(), aggregate.survivors.len()),
                number == PRIVATE_SUMS,
            );
        }
    }
    Ok(scales.summary(config))
}

pub(super) fn resume(
    aggregator: &mut Aggregator<'_>,
    progress: &mut RunProgress,
    scaling: &Scaling,
) {
    tracing::info!("resuming after round {}", progress.history.len());
    let records = progress.records.iter();
    aggregator.clients.fingerprints = records.map(|record| record.fingerprint).collect();
    send_scaling(aggregator, scaling);
    if progress.history.len() < aggregator.config.plan.rounds as usize {
        // The round that was cut short may have been revealed.
        progress
            .records
            .iter_mut()
            .for_each(|record| record.releases += 1);
    }
    aggregator
        .clients
        .wait_for_stragglers(aggregator.timeout, None);
}

fn send_scaling(aggregator: &mut Aggregator<'_>, scaling: &Scaling) {
    let (bytes, summarised) = (scaling.to_bytes(), scaling.summary.is_some());
    aggregator.setup_digest = setup_digest(&aggregator.federation, aggregator.config, &bytes);
    (aggregator.clients).broadcast(Message::with(
        &Instruction::Scaling { summarised },
        bytes.into(),
    ));
}

/// A sum over all who are there, and its survivors' share of them.
fn aggregate_all(
    aggregator: &mut Aggregator<'_>,
    task: Task,
    numbers: Arc<[u8]>,
) -> Result<(Aggregate, f64), Error> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        let selected = aggregator.clients.wait_for_quorum()?;
        match aggregator.sum(task.clone(), &selected, numbers.clone(), |_| {
            Participation::default()
        })? {
            Ok(aggregate) => {
                let share = aggregate.share(aggregator.config, &selected);
                return Ok((aggregate, share));
            }
            Err(why) => last = why,
        }
    }
    Err(Error::run(format!("the run could not start: {last}")))
}
