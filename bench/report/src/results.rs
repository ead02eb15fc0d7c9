//! Measurements, in one form for every source.

use std::path::PathBuf;

use wiresum_data::Decimal;

/// The percentiles that a result may have, by their field.
pub(crate) const PERCENTILES: [(&str, &str); 5] = [
    ("p50_us", "50"),
    ("p90_us", "90"),
    ("p99_us", "99"),
    ("p999_us", "99.9"),
    ("p9999_us", "99.99"),
];

/// All that goes into a report.
#[derive(Debug, Default)]
pub struct Results {
    /// Of the CSV files that are read from now on. By default each must show its own.
    pub decimal: Option<Decimal>,
    pub(crate) sources: Vec<Source>,
    pub(crate) latencies: Vec<Latency>,
    pub(crate) trainings: Vec<Training>,
}

impl Results {
    /// The file's name, with its place among the arguments if another has that name too.
    pub(crate) fn source_name(&self, source: usize) -> String {
        let name = &self.sources[source].name;
        match self.sources.iter().filter(|it| it.name == *name).count() {
            1 => name.clone(),
            _ => format!("{name}, file {}", source + 1),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Source {
    /// `None` for published figures.
    pub path: Option<PathBuf>,
    pub name: String,
    /// What its times measure, and on which machine.
    pub description: String,
}

/// One system's AllReduce at one size. Times are in µs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Latency {
    pub label: String,
    /// Its place among the sources.
    pub source: usize,
    pub published: bool,
    pub bytes: u64,
    pub workers: Option<u64>,
    pub oversubscribed: bool,
    pub mean: f64,
    pub percentiles: [Option<f64>; PERCENTILES.len()],
    /// The least and the largest median of a repeat.
    pub spread: Option<(f64, f64)>,
}

impl Latency {
    pub fn median(&self) -> Option<f64> {
        self.percentiles[0]
    }
}

/// One system's training run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Training {
    pub label: String,
    pub source: usize,
    /// The data and the model. Only runs of one problem share a plot.
    pub problem: String,
    pub workers: u64,
    pub samples_per_second: Option<f64>,
    /// The objective of zero weights and its minimum.
    pub bounds: Option<(f64, f64)>,
    /// Seconds and objectives.
    pub history: Vec<(f64, f64)>,
}

/// Text from a file, without the characters that XML forbids or that reorder what follows.
pub(crate) fn printable(text: &str) -> String {
    let is_hidden = |c: char| {
        c.is_control()
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    text.replace(is_hidden, "\u{fffd}")
}
