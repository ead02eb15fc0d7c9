//! The results of a comparison, as they are printed for people.

use std::fmt;

use serde_json::Value;
use wiresum_bench_common::write_table;

use super::case::{Baseline, CaseOptions};
use super::results::{BreakEven, OURS, Results, Row, Setup};
use super::run::Spread;

const HEADINGS: [&str; 11] = [
    "system",
    "setup",
    "workers",
    "epochs",
    "seconds",
    "range",
    "waiting",
    "epoch ms",
    "samples/s",
    "scaling",
    "gap",
];

impl Spread {
    pub(crate) fn cells(&self) -> [String; 2] {
        let range = format!("{:.4}-{:.4}", self.min_seconds, self.max_seconds);
        [format!("{:.4}", self.seconds), range]
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Setup::Ours {
                parameters,
                options,
                ..
            } => f.write_str(&describe(Some(parameters.batch), options)),
            Setup::External { choice, .. } => {
                let option = |(name, value): (&String, &Value)| match value {
                    Value::String(text) => text.clone(),
                    number => format!("{name} {number}"),
                };
                let options = choice.options.as_object().into_iter().flatten();
                f.write_str(&options.map(option).collect::<Vec<_>>().join(", "))
            }
            Setup::NotRun {} => Ok(()),
        }
    }
}

/// Names only what differs from the defaults.
fn describe(batch: Option<usize>, options: &CaseOptions) -> String {
    let parts = [
        Some(batch.map_or("the default batch".into(), |rows| format!("batch {rows}"))),
        (options.bits != 32).then(|| format!("{} bits", options.bits)),
        (!options.pipeline).then(|| "no pipeline".into()),
        (options.parallel == "data").then(|| "data-parallel".into()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn cells(row: &Row) -> Vec<String> {
    let mark = if row.oversubscribed { "*" } else { "" };
    let medians = row.medians.as_ref();
    let [seconds, range] = medians.map(|all| all.time.cells()).unwrap_or_default();
    let waiting = medians.map(|all| 100.0 * all.metrics.wait_seconds / all.time.seconds.max(1e-9));
    let epoch = medians.and_then(|all| all.metrics.epoch_seconds);
    let gap = row.convergence.and_then(|convergence| {
        let missed = if convergence.reached { "" } else { "missed: " };
        Some(format!("{missed}{:.1e}", convergence.gap?))
    });
    let cells = [
        Some(row.system.into()),
        Some(row.setup.to_string()),
        Some(format!("{}{mark}", row.workers)),
        medians
            .and_then(|all| all.metrics.epochs)
            .map(|n| n.to_string()),
        Some(seconds),
        Some(range),
        waiting.map(|share| format!("{share:.0}%")),
        epoch.map(|seconds| format!("{:.3}", 1e3 * seconds)),
        row.rate().map(|rate| format!("{rate:.0}")),
        row.scaling.map(|scaling| format!("{scaling:.2}")),
        gap,
    ];
    cells.map(Option::unwrap_or_default).into()
}

fn write_rows(f: &mut fmt::Formatter<'_>, rows: &[Row]) -> fmt::Result {
    let body: Vec<_> = rows.iter().map(cells).collect();
    let used = |column: &usize| body.iter().any(|line| !line[*column].is_empty());
    let columns: Vec<_> = (0..HEADINGS.len()).filter(used).collect();
    let headings = Vec::from(HEADINGS.map(String::from));
    let pick = |line: &Vec<String>| columns.iter().map(|&at| line[at].clone()).collect();
    let lines: Vec<Vec<_>> = [&headings].into_iter().chain(&body).map(pick).collect();
    write_table(f, &lines, 2)
}

/// Sets a baseline against the fastest like run of wiresum.
fn summary_line(row: &Row, rows: &[Row]) -> Option<String> {
    let ours = rows
        .iter()
        .filter(|one| one.system == OURS && one.workers == row.workers);
    if row.system == Baseline::Unconnected.name() {
        let rates = ours.filter(|one| one.is_like(row)).filter_map(Row::rate);
        let share = 100.0 * rates.reduce(f64::max)? / row.rate()?;
        return Some(format!(
            "wiresum reaches {share:.0}% of its samples a second"
        ));
    }
    let reached = |row: &Row| row.convergence.is_some_and(|it| it.reached);
    let time = |row: &Row| row.medians.filter(|_| reached(row));
    let times = ours.filter_map(time).map(|medians| medians.time.seconds);
    let ratio = time(row)?.time.seconds / times.reduce(f64::min)?;
    (row.system != OURS).then(|| format!("takes {ratio:.2} times as long as wiresum"))
}

impl fmt::Display for BreakEven {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = describe(self.batch, &self.options);
        write!(f, "{} workers, {options}: ", self.workers)?;
        match (self.loses_at, self.pays_from) {
            (Some(loses), Some(pays)) => write!(
                f,
                "faster than one from {pays:.0} non-zeros a row, and not at {loses:.0}"
            ),
            (None, Some(pays)) => write!(f, "faster than one even at {pays:.0} non-zeros a row"),
            (loses, None) => write!(
                f,
                "no faster than one even at {:.0} non-zeros a row",
                loses.unwrap_or(0.0)
            ),
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let datasets = self.results.chunk_by(|a, b| a.dataset == b.dataset);
        for (at, rows) in datasets.enumerate() {
            let space = if at > 0 { "\n" } else { "" };
            write!(f, "{space}{}; {}", rows[0].dataset, rows[0].model)?;
            match rows[0].convergence {
                Some(convergence) => writeln!(f, ", optimum {:.9}", convergence.reference.optimum)?,
                None => writeln!(f)?,
            }
            write_rows(f, rows)?;
            for row in rows {
                let remarks = summary_line(row, rows).into_iter();
                for remark in remarks.chain(row.note.map(String::from)) {
                    let setup = row.case().map(|_| format!(", {}", row.setup));
                    let (system, setup) = (row.system, setup.unwrap_or_default());
                    writeln!(f, "{system} on {}{setup}: {remark}", row.workers)?;
                }
            }
        }
        if self.results.iter().any(|row| row.oversubscribed) {
            writeln!(f, "* oversubscribed: more workers than cores")?;
        }
        if !self.break_even.is_empty() {
            writeln!(f)?;
        }
        (self.break_even.iter()).try_for_each(|point| writeln!(f, "{point}"))
    }
}
