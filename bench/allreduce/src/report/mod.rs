//! Results and their statistics.

pub(crate) mod files;
mod table;

use serde::Serialize;

use crate::baseline::Runner;
use crate::machine::Machine;
use crate::report::files::Files;
use crate::series::{Series, histogram};
use crate::{ElementType, Error, Settings, Size};

/// Of the JSON and the CSV. Adding a field does not change it.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// The results of a run. It serialises as one object and displays as a table.
#[derive(Debug, Serialize)]
pub struct Report {
    format_version: u32,
    pub(crate) machine: Machine,
    pub(crate) results: Vec<Row>,
    #[serde(skip)]
    files: Files,
}

/// What was measured, apart from the size.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SystemUnderTest {
    pub(crate) system: &'static str,
    pub(crate) engine: String,
    pub(crate) transport: String,
    pub(crate) protocol: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) algorithm: Option<&'static str>,
    /// The system whose place this one takes in an unchanged program, and is compared with.
    #[serde(skip)]
    pub(crate) replaces: Option<&'static str>,
    pub(crate) workers: usize,
    pub(crate) oversubscribed: bool,
}

impl SystemUnderTest {
    pub(crate) const OURS: &str = "wiresum";
}

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    #[serde(flatten)]
    pub(crate) sut: SystemUnderTest,
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) element: ElementType,
    pub(crate) bytes: Size,
    pub(crate) iterations: u64,
    pub(crate) mean_us: f64,
    min_us: f64,
    pub(crate) p50_us: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) p90_us: Option<f64>,
    pub(crate) p99_us: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) p999_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) p9999_us: Option<f64>,
    max_us: f64,
    pub(crate) gbit_per_s: f64,
    pub(crate) repeats: usize,
    repeat_p50_us: Vec<f64>,
    pub(crate) p50_min_us: f64,
    pub(crate) p50_max_us: f64,
    #[serde(skip)]
    pub(crate) series: Series,
}

impl Row {
    fn new(settings: &Settings, sut: SystemUnderTest, size: Size, series: &Series) -> Row {
        let times = histogram(&series.repeats);
        let us = |ns: u64| ns.max(1) as f64 / 1e3;
        // The time that one call in `calls` exceeds. Fewer calls than that cannot show it.
        let tail = |calls: u64| {
            let quantile = 1.0 - 1.0 / calls as f64;
            (times.len() >= calls).then(|| us(times.value_at_quantile(quantile)))
        };
        let median = |repeat| us(histogram([repeat]).value_at_quantile(0.5));
        let medians = Vec::from_iter(series.repeats.iter().map(median));
        let median_ns = times.value_at_quantile(0.5).max(1);
        Row {
            name: settings.name.as_deref().unwrap_or(sut.system).into(),
            sut,
            element: settings.element,
            bytes: size,
            iterations: times.len(),
            mean_us: times.mean().round() / 1e3,
            min_us: us(times.min()),
            p50_us: us(median_ns),
            p90_us: tail(10),
            p99_us: us(times.value_at_quantile(0.99)),
            p999_us: tail(1000),
            p9999_us: tail(10_000),
            max_us: us(times.max()),
            gbit_per_s: 8.0 * size.bytes() as f64 / median_ns as f64,
            repeats: medians.len(),
            p50_min_us: medians.iter().copied().fold(f64::INFINITY, f64::min),
            p50_max_us: medians.iter().copied().fold(0.0, f64::max),
            repeat_p50_us: medians,
            series: series.clone(),
        }
    }

    /// Names the result in a histogram log. It holds no text of the user's.
    pub(crate) fn tag(&self) -> String {
        let (system, workers) = (self.sut.system, self.sut.workers);
        let (element, bytes) = (self.element, self.bytes.bytes());
        format!("{system}_{element}_{bytes}B_{workers}w")
    }
}

impl Report {
    pub(crate) fn new(machine: Machine, files: Files) -> Report {
        Report {
            format_version: FORMAT_VERSION,
            machine,
            results: Vec::new(),
            files,
        }
    }

    /// Writes the CSV and the histogram log, if the settings named them.
    pub fn save(&self) -> Result<(), Error> {
        self.files.write(self)
    }

    /// Adds the rows of one number of workers. Each system has a series for each size.
    pub(crate) fn add_all(
        &mut self,
        settings: &Settings,
        sut: &SystemUnderTest,
        ours: &[Series],
        baselines: &[(&dyn Runner, Vec<Series>)],
    ) {
        for (index, &size) in settings.sizes.iter().enumerate() {
            let row = |sut, series: &Series| Row::new(settings, sut, size, series);
            self.results.push(row(sut.clone(), &ours[index]));
            for (runner, all) in baselines {
                let theirs = runner.system_under_test(sut, &all[index]);
                self.results.push(row(theirs, &all[index]));
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Two systems with evenly spaced times. The first repeat has the faster half.
    pub(crate) fn report(calls: u64) -> Report {
        let mut settings = Settings::new(Vec::new());
        settings.name = Some("a\x1bb".into());
        let mut report = Report::new(Machine::default(), Files::default());
        for (system, algorithm, step) in [("wiresum", None, 10), ("mpi", Some("ring"), 20)] {
            let sut = SystemUnderTest {
                system,
                engine: "xdp".into(),
                transport: "udp".into(),
                protocol: "native",
                algorithm,
                replaces: None,
                workers: 4,
                oversubscribed: true,
            };
            let mut series = Series::default();
            series.record((1..=calls / 2).map(|call| call * step));
            series.record((calls / 2 + 1..=calls).map(|call| call * step));
            let row = Row::new(&settings, sut, "1000".parse().unwrap(), &series);
            report.results.push(row);
        }
        report
    }

    #[test]
    fn statistics_are_in_microseconds_and_the_rate_follows_the_median() {
        let row = &report(100).results[0];
        assert_eq!((row.mean_us, row.p50_us, row.p99_us), (0.505, 0.5, 0.99));
        assert_eq!((row.min_us, row.p90_us, row.max_us), (0.01, Some(0.9), 1.0));
        assert_eq!(row.gbit_per_s, 16.0);
        assert_eq!(row.repeat_p50_us, [0.25, 0.75]);
        assert_eq!((row.p50_min_us, row.p50_max_us), (0.25, 0.75));
    }

    #[test]
    fn a_percentile_needs_a_call_beyond_it() {
        for (calls, known) in [(9, 0), (10, 1), (999, 1), (1000, 2), (9999, 2), (10_000, 3)] {
            let row = &report(calls).results[0];
            let tails = [row.p90_us, row.p999_us, row.p9999_us];
            assert_eq!(tails.iter().flatten().count(), known, "{calls}");
        }
        let p999 = report(10_000).results[0].p999_us.unwrap();
        assert!((99.9..100.0).contains(&p999), "{p999}");
    }
}
