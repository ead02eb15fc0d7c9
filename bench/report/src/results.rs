//! Measurements, in one form for every source.

use std::path::PathBuf;

use wiresum_data::Decimal;

use crate::latency::Latency;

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
    /// What its times measure.
    pub description: String,
    /// The fields of `machine`, and their values.
    pub setup: Vec<(String, String)>,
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
