//! The JSON of `bench allreduce`, `bench train` and `train`. A file may hold several in a row.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::parse::{Import, Input, MAX_RESULTS, ParseError, TIMES, TOO_MANY};
use super::prefix::Prefix;
use crate::results::{Latency, Training};

const FORMAT_VERSION: u64 = 1;

/// The fields of every kind of document, and of their entries in `results`.
#[derive(Deserialize)]
struct Entry<Results = IgnoredAny> {
    format_version: Option<u64>,
    #[serde(default)]
    machine: BTreeMap<String, Value>,
    #[serde(default)]
    results: Results,
    #[serde(flatten)]
    fields: SystemFields,
    workers: Option<u64>,
    #[serde(default)]
    oversubscribed: bool,

    bytes: Option<u64>,
    mean_us: Option<f64>,
    p50_us: Option<f64>,
    p90_us: Option<f64>,
    p99_us: Option<f64>,
    p999_us: Option<f64>,
    p9999_us: Option<f64>,
    p50_min_us: Option<f64>,
    p50_max_us: Option<f64>,

    data: Option<String>,
    model: Option<String>,
    batch: Option<u64>,
    bits: Option<u64>,
    pipeline: Option<bool>,
    parallel: Option<String>,
    samples_per_second: Option<f64>,
    start: Option<f64>,
    optimum: Option<f64>,
    #[serde(default)]
    runs: Prefix<Run, 1>,
    history: Option<Vec<Point>>,
}

/// A document's own `results`. One too many are kept, to be refused.
type Listed = Prefix<Entry, { MAX_RESULTS + 1 }>;

#[derive(Deserialize)]
struct Run {
    history: Option<Vec<Point>>,
}

#[derive(Deserialize)]
struct Point {
    seconds: f64,
    objective: Option<f64>,
}

/// What a result says of its system.
#[derive(Deserialize)]
pub(super) struct SystemFields {
    pub system: Option<String>,
    pub name: Option<String>,
    pub engine: Option<String>,
    pub transport: Option<String>,
    pub protocol: Option<String>,
    #[serde(rename = "type")]
    pub element: Option<String>,
}

impl SystemFields {
    /// Its name, and whatever else tells it from the usual case.
    pub(super) fn label(&self, unnamed: &str) -> String {
        let (name, system) = (self.name.as_deref(), self.system.as_deref());
        let title = name
            .filter(|name| !name.is_empty())
            .or(system)
            .unwrap_or(unnamed);
        let engine = self.engine.as_deref().filter(|&engine| engine != "none");
        let route = match (self.transport.as_deref(), engine) {
            (Some(transport), Some(engine)) => Some(format!("{transport} to {engine}")),
            (transport, engine) => transport.or(engine).map(String::from),
        };
        let protocol = self.protocol.as_deref().filter(|_| engine.is_some());
        let details = [system, route.as_deref(), protocol, self.element.as_deref()];
        let details = details.into_iter().flatten();
        let details = details.filter(|&it| ![title, "native", "i32", "none"].contains(&it));
        Vec::from_iter([title].into_iter().chain(details)).join(", ")
    }
}

pub(super) fn check_version(version: Option<u64>) -> Result<(), String> {
    match version.filter(|&version| version > FORMAT_VERSION) {
        Some(version) => Err(format!(
            "the format's version is {version}, which needs a later wiresum"
        )),
        None => Ok(()),
    }
}

pub(super) fn recognise(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub(super) fn read(Input { text, label, .. }: Input) -> Result<Import, ParseError> {
    let mut import = Import::default();
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Entry<Listed>>();
    let (mut line, mut offset) = (1, 0);
    // The documents of one file may be from several machines.
    let mut machines = BTreeSet::new();
    while let Some(document) = documents.next() {
        let mut document = document.map_err(|error| match error.is_eof() {
            true => ParseError(error.line(), "the JSON is cut short".into()),
            false => ParseError(error.line(), error.to_string()),
        })?;
        let spanned = &text[offset..documents.byte_offset()];
        let first =
            line + spanned.matches('\n').count() - spanned.trim_start().matches('\n').count();
        (line, offset) = (
            line + spanned.matches('\n').count(),
            documents.byte_offset(),
        );
        check_version(document.format_version).map_err(|problem| ParseError(first, problem))?;
        for (key, value) in std::mem::take(&mut document.machine) {
            let value = value
                .as_str()
                .map_or_else(|| value.to_string(), String::from);
            machines.insert((key, value));
        }
        let refuse = |number, problem| ParseError(first, format!("result {number} {problem}"));
        if document.results.0.is_empty() {
            let added = document.add_to(&mut import, label);
            added.map_err(|problem| refuse(1, problem))?;
        }
        for (number, entry) in (1..).zip(&document.results.0) {
            let added = entry.add_to(&mut import, label);
            added.map_err(|problem| refuse(number, problem))?;
        }
        if import.latencies.len() + import.trainings.len() > MAX_RESULTS {
            return Err(ParseError(first, TOO_MANY.into()));
        }
    }
    import.description = match import.latencies.is_empty() {
        true => "wiresum: training, without loading.",
        false => "wiresum: each call's time is that of its slowest rank.",
    }
    .into();
    for facts in Vec::from_iter(machines).chunk_by(|a, b| a.0 == b.0) {
        let values = Vec::from_iter(facts.iter().map(|(_, value)| value.as_str()));
        import.description += &format!(" {}: {}.", facts[0].0, values.join(" or "));
    }
    Ok(import)
}

impl<Results> Entry<Results> {
    fn add_to(&self, import: &mut Import, label: &str) -> Result<(), &'static str> {
        if let (Some(bytes), Some(mean)) = (self.bytes, self.mean_us) {
            let percentiles = [
                self.p50_us,
                self.p90_us,
                self.p99_us,
                self.p999_us,
                self.p9999_us,
            ];
            let others = [Some(mean), self.p50_min_us, self.p50_max_us];
            let mut times = percentiles.iter().chain(&others).flatten();
            if bytes == 0 || !times.all(|time| TIMES.contains(time)) {
                return Err("has a size or a time that is not above 0");
            }
            import.latencies.push(Latency {
                label: self.fields.label(label),
                bytes,
                workers: self.workers,
                oversubscribed: self.oversubscribed,
                mean,
                percentiles,
                spread: self.p50_min_us.zip(self.p50_max_us),
                ..Latency::default()
            });
        } else if let Some(workers) = self.workers.filter(|_| self.is_training()) {
            import.trainings.push(self.training(workers, label));
        } else {
            return Err("is not from `bench allreduce`, `bench train` or `train`");
        }
        Ok(())
    }

    fn is_training(&self) -> bool {
        self.history.is_some() || self.model.is_some()
    }

    fn training(&self, workers: u64, unnamed: &str) -> Training {
        let system = self.fields.system.as_deref();
        let options = [
            Some(system.unwrap_or(unnamed).to_owned()),
            self.batch.map(|rows| format!("batch {rows}")),
            self.bits
                .filter(|&bits| bits != 32)
                .map(|bits| format!("{bits} bits")),
            self.pipeline
                .filter(|&on| !on)
                .map(|_| "no pipeline".into()),
            (self.parallel.as_deref() == Some("data")).then(|| "data-parallel".into()),
        ];
        let first_run = self.runs.0.first().map(|run| &run.history);
        let history = first_run.unwrap_or(&self.history).iter().flatten();
        let history = history.filter_map(|point| Some((point.seconds, point.objective?)));
        let problem = [&self.data, &self.model].into_iter().flatten().cloned();
        Training {
            label: Vec::from_iter(options.into_iter().flatten()).join(", "),
            source: 0,
            problem: Vec::from_iter(problem).join(", "),
            workers,
            samples_per_second: self.samples_per_second,
            bounds: self.start.zip(self.optimum),
            history: history.collect(),
        }
    }
}
