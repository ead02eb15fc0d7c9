//! A round's times on their way from rank 0 to the launcher, and their sum over the rounds.

use std::fs;
use std::path::Path;

use hdrhistogram::Histogram;

use super::Error;

/// What one system has measured at one size.
pub(super) struct Series {
    /// In nanoseconds, to three digits.
    pub(super) times: Histogram<u64>,
    /// A baseline's number for the algorithm that won its trial, once a round has run.
    pub(super) algorithm: Option<u64>,
}

impl Series {
    pub(super) fn new() -> Series {
        Series {
            times: Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid"),
            algorithm: None,
        }
    }

    pub(super) fn record(&mut self, times: impl IntoIterator<Item = u64>) {
        times
            .into_iter()
            .for_each(|time| self.times.saturating_record(time));
    }
}

/// Writes what `mpi.c` writes: for each size a line with an algorithm's number and the times.
pub(super) fn write(file: &Path, times: &[Vec<u64>]) -> Result<(), Error> {
    let line = |times: &Vec<u64>| {
        let numbers = [0].iter().chain(times).map(u64::to_string);
        numbers.collect::<Vec<_>>().join(" ") + "\n"
    };
    fs::write(file, times.iter().map(line).collect::<String>()).map_err(Error::file(file))
}

/// Adds a round to `all`, and removes its file so that it cannot pass for a later round's.
pub(super) fn absorb(file: &Path, all: &mut [Series]) -> Result<(), Error> {
    let text = fs::read_to_string(file).map_err(Error::file(file))?;
    fs::remove_file(file).map_err(Error::file(file))?;
    let mut lines = text.lines();
    for series in all {
        let words = lines.next().unwrap_or_default().split(' ');
        let numbers: Result<Vec<u64>, _> = words.map(str::parse).collect();
        let Ok([algorithm, times @ ..]) = numbers.as_deref() else {
            return Err(Error::file(file)(std::io::ErrorKind::InvalidData.into()));
        };
        series.algorithm = Some(*algorithm);
        series.record(times.iter().copied());
    }
    Ok(())
}
