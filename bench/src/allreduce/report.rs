//! Results, as JSON and as a table.

use std::fmt;

use serde::Serialize;

use super::series::Series;
use super::{ElementType, Settings, Size};

/// The results of a run. It serialises as `{"results": [...]}` and displays as a table.
#[derive(Debug, Default, Serialize)]
pub struct Report {
    results: Vec<Row>,
}

/// What was measured, apart from the size.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Subject {
    pub(super) system: &'static str,
    pub(super) engine: String,
    pub(super) transport: String,
    pub(super) protocol: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) algorithm: Option<&'static str>,
    /// The system whose place this one takes in an unchanged program, and is compared with.
    #[serde(skip)]
    pub(super) replaces: Option<&'static str>,
    pub(super) workers: usize,
    pub(super) oversubscribed: bool,
}

impl Subject {
    pub(super) const OURS: &str = "wiresum";
}

#[derive(Debug, Serialize)]
struct Row {
    #[serde(flatten)]
    subject: Subject,
    name: String,
    #[serde(rename = "type")]
    element: ElementType,
    bytes: Size,
    iterations: u64,
    mean_us: f64,
    p50_us: f64,
    p99_us: f64,
    gbit_per_s: f64,
}

impl Report {
    pub(super) fn add(
        &mut self,
        settings: &Settings,
        subject: Subject,
        size: Size,
        series: &Series,
    ) {
        let times = &series.times;
        let quantile_ns = |quantile| times.value_at_quantile(quantile).max(1) as f64;
        self.results.push(Row {
            name: settings.name.as_deref().unwrap_or(subject.system).into(),
            subject,
            element: settings.element,
            bytes: size,
            iterations: times.len(),
            mean_us: times.mean().round() / 1e3,
            p50_us: quantile_ns(0.5) / 1e3,
            p99_us: quantile_ns(0.99) / 1e3,
            gbit_per_s: 8.0 * size.bytes() as f64 / quantile_ns(0.5),
        });
    }

    /// Pairs of one of our rows and a baseline's. The library's row comes first for each size
    /// and number of workers.
    fn comparisons(&self) -> Vec<(&Row, &Row)> {
        let mut pairs = Vec::new();
        let follows = |_: &Row, next: &Row| next.subject.system != Subject::OURS;
        for rows in self.results.chunk_by(follows) {
            pairs.extend(rows[1..].iter().map(|baseline| (&rows[0], baseline)));
            for row in rows {
                let replaced = |other: &&Row| Some(other.subject.system) == row.subject.replaces;
                pairs.extend(rows.iter().find(replaced).map(|other| (row, other)));
            }
        }
        pairs
    }
}

const HEADINGS: [&str; 10] = [
    "system", "path", "type", "size", "workers", "calls", "mean µs", "p50 µs", "p99 µs", "Gbit/s",
];
/// The columns of words, which are set to the left.
const WORD_COLUMNS: usize = 3;

impl Row {
    fn cells(&self) -> [String; 10] {
        let subject = &self.subject;
        let system = match self.name.as_str() {
            name if name == subject.system => name.into(),
            name => format!("{} ({})", subject.system, name.escape_debug()),
        };
        let path = match subject.algorithm {
            Some(algorithm) => format!("{}, {algorithm}", subject.transport),
            None if subject.engine == "none" => subject.transport.clone(),
            None => format!("{} to {} switch", subject.transport, subject.engine),
        };
        let mark = if subject.oversubscribed { "*" } else { " " };
        [
            system,
            path,
            self.element.to_string(),
            self.bytes.to_string(),
            format!("{}{mark}", subject.workers),
            self.iterations.to_string(),
            format!("{:.2}", self.mean_us),
            format!("{:.2}", self.p50_us),
            format!("{:.2}", self.p99_us),
            format!("{:.4}", self.gbit_per_s),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = vec![HEADINGS.map(String::from)];
        lines.extend(self.results.iter().map(Row::cells));
        crate::table::write_table(f, &lines, WORD_COLUMNS)?;
        if self.results.iter().any(|row| row.subject.oversubscribed) {
            writeln!(f, "* oversubscribed: more workers than cores")?;
        }
        for (ours, baseline) in self.comparisons() {
            let ratio = baseline.p50_us / ours.p50_us;
            let Subject {
                system, workers, ..
            } = baseline.subject;
            let plural = if workers == 1 { "" } else { "s" };
            writeln!(
                f,
                "{}, {workers} worker{plural}: median of {system} / median of {} = {ratio:.2}",
                ours.bytes, ours.subject.system
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report() -> Report {
        let mut settings = Settings::new(Vec::new());
        settings.name = Some("a\x1bb".into());
        let mut report = Report::default();
        for (system, algorithm, step) in [("wiresum", None, 10), ("mpi", Some("ring"), 20)] {
            let subject = Subject {
                system,
                engine: "xdp".into(),
                transport: "udp".into(),
                protocol: "native",
                algorithm,
                replaces: None,
                workers: 4,
                oversubscribed: true,
            };
            let mut series = Series::new();
            series.record((1..=100).map(|call| call * step));
            report.add(&settings, subject, "1000".parse().unwrap(), &series);
        }
        report
    }

    #[test]
    fn statistics_are_in_microseconds_and_the_rate_follows_the_median() {
        let row = &report().results[0];
        assert_eq!((row.mean_us, row.p50_us, row.p99_us), (0.505, 0.5, 0.99));
        assert_eq!(row.gbit_per_s, 16.0);
    }

    #[test]
    fn the_table_escapes_names_and_ends_with_the_ratio_of_medians() {
        let table = report().to_string();
        assert!(table.contains(r"mpi (a\u{1b}b)"), "{table}");
        assert!(
            table.ends_with("median of mpi / median of wiresum = 2.00\n"),
            "{table}"
        );
    }
}
