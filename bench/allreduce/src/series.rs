//! A round's times on their way from rank 0 to the launcher, and the rounds of one result.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use wiresum_bench_common::files::{self, FileError};

use crate::breakdown::Breakdown;

/// Where a baseline's rank 0 leaves a round's times.
pub(crate) const TIMES: &str = "times";

/// A day. Other languages' readers of a log need a bound that fits a signed number.
const LONGEST_NS: u64 = 86_400_000_000_000;

/// What one system has measured in one case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Series {
    pub(crate) repeats: Vec<Repeat>,
    /// A baseline's number for the algorithm that won its trial, once a round has run.
    pub(crate) algorithm: Option<u64>,
}

/// Times in nanoseconds, to three digits, and how often each came. Whole histograms would take
/// gigabytes in a large sweep.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts(Vec<(u64, u64)>);

impl Counts {
    pub(crate) fn of(times: impl IntoIterator<Item = u64>) -> Counts {
        let mut all = histogram([]);
        times
            .into_iter()
            .for_each(|time| all.saturating_record(time));
        let steps = all.iter_recorded();
        Counts(Vec::from_iter(
            steps.map(|step| (step.value_iterated_to(), step.count_at_value())),
        ))
    }

    pub(crate) fn merge(&mut self, other: Counts) {
        self.0.extend(other.0);
    }
}

/// What one round of one case has given.
#[derive(Serialize, Deserialize)]
pub(crate) struct Round {
    /// The slowest rank's for each call, in nanoseconds.
    pub(crate) times: Vec<u64>,
    pub(crate) details: Details,
}

/// What we know of our own calls, and not of a baseline's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Details {
    /// Of rank 0, sent for the first time.
    pub(crate) packets: u64,
    /// Of all ranks.
    pub(crate) retransmits: u64,
    pub(crate) payload_bytes: u16,
    pub(crate) packets_in_flight: Option<usize>,
    /// How long an open loop has run.
    pub(crate) span: Option<Duration>,
    pub(crate) is_overloaded: Option<bool>,
    pub(crate) breakdown: Option<Breakdown>,
}

/// The calls of one round.
#[derive(Clone, Debug)]
pub(crate) struct Repeat {
    pub(crate) counts: Counts,
    pub(crate) details: Option<Details>,
    /// As if the calls had been made without a pause, just before they were recorded.
    pub(crate) start: SystemTime,
    pub(crate) length: Duration,
}

impl Series {
    /// Adds a repeat, with its times in nanoseconds.
    pub(crate) fn record(&mut self, times: &[u64], details: Option<Details>) {
        let each = times
            .iter()
            .map(|&time| Duration::from_nanos(time.min(LONGEST_NS)));
        let length = details
            .as_ref()
            .and_then(|it| it.span)
            .unwrap_or_else(|| each.sum());
        self.repeats.push(Repeat {
            counts: Counts::of(times.iter().copied()),
            details,
            start: SystemTime::now() - length,
            length,
        });
    }
}

/// Adds a round of our own to each of `all`.
pub(crate) fn record_all(all: &mut [Series], rounds: Vec<Round>) {
    for (series, round) in all.iter_mut().zip(rounds) {
        series.record(&round.times, Some(round.details));
    }
}

pub(crate) fn histogram<'a>(all: impl IntoIterator<Item = &'a Counts>) -> Histogram<u64> {
    let mut sum = Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid");
    for &(time, count) in all.into_iter().flat_map(|counts| &counts.0) {
        sum.saturating_record_n(time, count);
    }
    sum
}

/// Writes what `mpi.c` writes: for each size a line with an algorithm's number and the times.
pub(crate) fn write_round(folder: &Path, times: &[Vec<u64>]) -> Result<(), FileError> {
    let line = |times: &Vec<u64>| {
        let numbers = [0].iter().chain(times).map(u64::to_string);
        numbers.collect::<Vec<_>>().join(" ") + "\n"
    };
    files::write(
        &folder.join(TIMES),
        String::from_iter(times.iter().map(line)),
    )
}

/// Adds the round whose times are in `folder` to `all`.
pub(crate) fn read_round(folder: &Path, all: &mut [Series]) -> Result<(), FileError> {
    let file = folder.join(TIMES);
    let text = String::from_utf8(files::take(&file)?).unwrap_or_default();
    let mut lines = text.lines();
    for series in all {
        let words = lines.next().unwrap_or_default().split(' ');
        let numbers: Result<Vec<u64>, _> = words.map(str::parse).collect();
        let Ok([algorithm, times @ ..]) = numbers.as_deref() else {
            return Err(FileError::at(&file)(ErrorKind::InvalidData));
        };
        series.algorithm = Some(*algorithm);
        series.record(times, None);
    }
    Ok(())
}
