//! What comes before the first round of a new run, or of a resumed one.

use std::sync::Arc;
use std::time::Duration;

use zerocopy::IntoBytes;

use super::checkpoint::{Progress, Standing};
use super::method::Method;
use super::summing::{Summing, Total};
use crate::learning::{
    Global, PRIVATE_SUMS, PrivateScales, Scaling, Search, Summary, Tally, resolution,
};
use crate::message::{Account, Order, Task, setting};
use crate::net::Packet;
use crate::{Error, Privacy};

/// How often a sum that the run cannot do without is tried.
const ATTEMPTS: usize = 3;

/// The sums from which a new run gets its scaling and its first step.
pub(super) fn open(
    summing: &mut Summing<'_>,
    standings: &mut [Standing],
) -> Result<(Scaling, Method), Error> {
    let (charter, plan) = (summing.charter, &summing.charter.plan);
    summing.table.settle(Duration::ZERO, None);
    let scaling = match (plan.step, &plan.privacy) {
        (Some(_), _) => Scaling::raw(charter),
        (None, Some(privacy)) => Scaling::new(charter, poll(summing, privacy, standings)?),
        (None, None) => {
            let moments = |origins: &[f64]| {
                let (total, share) = insist(summing, Task::Moments, origins.as_bytes().into())?;
                Ok((total.words, share, charter.weight(total.survivors)))
            };
            Scaling::new(charter, Summary::measure(charter, moments)?)
        }
    };
    brief(summing, &scaling);
    if !plan.algorithm.has_local_steps() {
        let search = Search::new(charter, &scaling);
        return Ok((scaling, Method::Search(search)));
    }
    let mut global = Global::new(charter, &scaling);
    if plan.is_measured() {
        let (total, share) = insist(summing, Task::Smoothness, global.model.as_bytes().into())?;
        global.calibrate(&Tally::split(&total.words).1, share);
    }
    Ok((scaling, Method::Steps(global)))
}

/// Estimates the columns' centres and scales from noisy votes.
fn poll(
    summing: &mut Summing<'_>,
    privacy: &Privacy,
    standings: &mut [Standing],
) -> Result<Summary, Error> {
    let (charter, plan) = (summing.charter, &summing.charter.plan);
    let mut scales = PrivateScales::new(charter);
    let length = privacy.clip * PrivateScales::vote_length(charter);
    let noise = |asked: usize, survivors: usize| {
        privacy.deviation(plan.crowd(asked)) / (survivors as f64).sqrt() / length
    };
    if !PrivateScales::can_learn(noise(plan.clients, plan.clients)) {
        tracing::warn!(
            "{} owners are too few to find the scales of {} features at this --dp-noise, so each \
             is taken to be about 1",
            plan.clients,
            charter.columns.features
        );
        return Ok(scales.summary(charter));
    }
    for number in 1..=PRIVATE_SUMS {
        let asked = summing.table.muster()?;
        let question = scales.question().as_bytes().into();
        let outcome = summing.sum(Task::Votes, &asked, question, |_| Account::default())?;
        let exposed = outcome.as_ref().map_or(&asked, |total| &total.survivors);
        (exposed.iter()).for_each(|seat| standings[seat.index()].releases += 1);
        if let Ok(total) = outcome {
            let range = privacy.range(plan.crowd(asked.len()));
            let worth = resolution(range) / total.share(charter, &asked) / length;
            let words = Tally::split(&total.words).0.iter();
            scales.take(
                words.map(|&word| f64::from(word) * worth),
                noise(asked.len(), total.survivors.len()),
                number == PRIVATE_SUMS,
            );
        }
    }
    Ok(scales.summary(charter))
}

pub(super) fn resume(summing: &mut Summing<'_>, progress: &mut Progress, scaling: &Scaling) {
    tracing::info!("resuming after round {}", progress.history.len());
    let standings = progress.standings.iter();
    summing.table.fingerprints = standings.map(|standing| standing.fingerprint).collect();
    brief(summing, scaling);
    if progress.history.len() < summing.charter.plan.rounds as usize {
        // The round that was cut short may have been revealed.
        progress
            .standings
            .iter_mut()
            .for_each(|standing| standing.releases += 1);
    }
    summing.table.settle(summing.timeout, None);
}

fn brief(summing: &mut Summing<'_>, scaling: &Scaling) {
    let (bytes, summarised) = (scaling.to_bytes(), scaling.summary.is_some());
    summing.setting = setting(&summing.federation, summing.charter, &bytes);
    (summing.table).brief(Packet::with(&Order::Scaling { summarised }, bytes.into()));
}

/// A sum over all who are there, and its survivors' share of them.
fn insist(
    summing: &mut Summing<'_>,
    task: Task,
    numbers: Arc<[u8]>,
) -> Result<(Total, f64), Error> {
    let mut last = String::new();
    for _ in 0..ATTEMPTS {
        let asked = summing.table.muster()?;
        match summing.sum(task.clone(), &asked, numbers.clone(), |_| {
            Account::default()
        })? {
            Ok(total) => {
                let share = total.share(summing.charter, &asked);
                return Ok((total, share));
            }
            Err(why) => last = why,
        }
    }
    Err(Error::run(format!("the run could not start: {last}")))
}
