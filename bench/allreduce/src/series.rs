//! A round's times on their way from rank 0 to the launcher, and the rounds of one result.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use wiresum_bench_common::files::{self, FileError};

/// Where rank 0 leaves a round's times.
pub(crate) const TIMES: &str = "times";

/// A day. Other languages' readers of a log need a bound that fits a signed number.
const LONGEST_NS: u64 = 86_400_000_000_000;

/// What one system has measured at one size.
#[derive(Clone, Debug, Default)]
pub(crate) struct Series {
    pub(crate) repeats: Vec<Repeat>,
    /// A baseline's number for the algorithm that won its trial, once a round has run.
    pub(crate) algorithm: Option<u64>,
}

/// The calls of one round.
#[derive(Clone, Debug)]
pub(crate) struct Repeat {
    /// Times and how often each came. Whole histograms would take gigabytes in a large sweep.
    counts: Vec<(u64, u64)>,
    /// As if the calls had been made without a pause, just before they were recorded.
    pub(crate) start: SystemTime,
    pub(crate) length: Duration,
}

impl Series {
    /// Adds a repeat, with its times in nanoseconds.
    pub(crate) fn record(&mut self, times: impl IntoIterator<Item = u64>) {
        let (mut all, mut length) = (histogram([]), Duration::ZERO);
        for time in times {
            all.saturating_record(time);
            length += Duration::from_nanos(time.min(LONGEST_NS));
        }
        let counts = all.iter_recorded();
        let counts = counts.map(|step| (step.value_iterated_to(), step.count_at_value()));
        self.repeats.push(Repeat {
            counts: counts.collect(),
            start: SystemTime::now() - length,
            length,
        });
    }
}

/// The times of all these repeats, in nanoseconds, to three digits.
pub(crate) fn histogram<'a>(repeats: impl IntoIterator<Item = &'a Repeat>) -> Histogram<u64> {
    let mut all = Histogram::new_with_max(LONGEST_NS, 3).expect("the bounds are valid");
    for &(time, count) in repeats.into_iter().flat_map(|repeat| &repeat.counts) {
        all.saturating_record_n(time, count);
    }
    all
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
        series.record(times.iter().copied());
    }
    Ok(())
}
