//! What one run measures, and the medians of several.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HistoryPoint {
    pub(crate) epoch: usize,
    pub(crate) seconds: f64,
    /// JSON has no infinity, and so gives `null` for an epoch that diverged.
    #[serde(deserialize_with = "or_infinity")]
    pub(crate) objective: f64,
}

fn or_infinity<'de, D: serde::Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or(f64::INFINITY))
}

/// One timed run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) seconds: f64,
    #[serde(flatten)]
    pub(crate) metrics: Metrics,
    pub(crate) history: Vec<HistoryPoint>,
}

/// What is measured beside the time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Metrics {
    pub(crate) compute_seconds: f64,
    pub(crate) wait_seconds: f64,
    pub(crate) objective: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) epochs: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) epoch_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) samples_per_second: Option<f64>,
}

impl Run {
    pub(crate) fn new(seconds: f64, wait_seconds: f64, objective: f64) -> Run {
        Run {
            seconds,
            metrics: Metrics {
                compute_seconds: seconds - wait_seconds,
                wait_seconds,
                objective,
                epochs: None,
                epoch_seconds: None,
                samples_per_second: None,
            },
            history: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Medians {
    #[serde(flatten)]
    pub(crate) time: Spread,
    #[serde(flatten)]
    pub(crate) metrics: Metrics,
}

impl Medians {
    pub(crate) fn of(runs: &[Run]) -> Option<Medians> {
        let all = runs.iter().map(|run| run.metrics);
        let of = |metric: fn(Metrics) -> Option<f64>| median(all.clone().filter_map(metric));
        let time = Spread::of(runs.iter().map(|run| run.seconds))?;
        let wait_seconds = of(|run| Some(run.wait_seconds))?;
        let metrics = Metrics {
            compute_seconds: time.seconds - wait_seconds,
            wait_seconds,
            objective: of(|run| Some(run.objective))?,
            epochs: runs[0].metrics.epochs,
            epoch_seconds: of(|run| run.epoch_seconds),
            samples_per_second: of(|run| run.samples_per_second),
        };
        Some(Medians { time, metrics })
    }
}

/// The median and the range of some runs' times.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Spread {
    pub(crate) seconds: f64,
    pub(crate) min_seconds: f64,
    pub(crate) max_seconds: f64,
}

impl Spread {
    pub(crate) fn of(times: impl Iterator<Item = f64> + Clone) -> Option<Spread> {
        Some(Spread {
            seconds: median(times.clone())?,
            min_seconds: times.clone().reduce(f64::min)?,
            max_seconds: times.reduce(f64::max)?,
        })
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}
