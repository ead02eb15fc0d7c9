//! The totals and averages that a spreadsheet puts among a table's results.
//!
//! Such a row is refused and not skipped, since a result may happen to look like one.

use csv::StringRecord;
use wiresum_data::quoted;

use super::parse::ParseError;
use crate::latency::Latency;

#[rustfmt::skip]
const SUMMARIES: [&str; 30] = [
    "total", "totals", "subtotal", "sum", "average", "averages", "avg", "mean", "geomean", "median",
    "min", "minimum", "max", "maximum", "stdev", "stddev", "std", "count", "overall", "summary",
    "summe", "gesamt", "gesamtergebnis", "mittelwert", "moyenne", "totale", "totaal", "promedio",
    "итого", "合计",
];
const FILLERS: [&str; 6] = ["grand", "sub", "of", "all", "rows", "runs"];
/// In these, `sum` and `max` say what the AllReduce did.
const OPERATIONS: [&str; 4] = ["op", "operation", "redop", "reduction"];

/// Finds summaries by their labels.
#[derive(Default)]
pub(super) struct Labels {
    above: StringRecord,
    /// The first cell with such a label in each column, and whether the column has another value.
    columns: Vec<(Option<ParseError>, bool)>,
}

fn words(cell: &str) -> Vec<String> {
    let words = cell.split(|c: char| !c.is_alphanumeric());
    let words = words.filter(|word| !word.is_empty()).take(16);
    words.map(str::to_lowercase).collect()
}

/// As `Total:` is, or `U280 Average` below `U280`.
fn is_summary(cell: &str, above: &str) -> bool {
    let (found, mut rest): (Vec<_>, Vec<_>) = words(cell)
        .into_iter()
        .partition(|word| SUMMARIES.contains(&word.as_str()));
    rest.retain(|word| !FILLERS.contains(&word.as_str()));
    !found.is_empty() && (rest.is_empty() || rest == words(above))
}

impl Labels {
    pub(super) fn see(&mut self, line: usize, headings: &[String], row: StringRecord) {
        let width = row.len().min(headings.len()).max(self.columns.len());
        self.columns.resize_with(width, Default::default);
        for (column, (cell, (found, varies))) in row.iter().zip(&mut self.columns).enumerate() {
            let above = self.above.get(column);
            *varies |= above.is_some_and(|above| above != cell);
            if found.is_none()
                && !OPERATIONS.contains(&headings[column].as_str())
                && is_summary(cell, above.unwrap_or_default())
            {
                let problem = format!(
                    "{} looks like a summary of other rows; delete the row, or rename it if it is a result",
                    quoted(cell)
                );
                *found = Some(ParseError(line, problem));
            }
        }
        self.above = row;
    }

    /// A word that every row has tells none from the others.
    pub(super) fn check(self) -> Result<(), ParseError> {
        let telling = self.columns.into_iter().filter(|(_, varies)| *varies);
        let first = telling.filter_map(|(found, _)| found).min_by_key(|it| it.0);
        first.map_or(Ok(()), Err)
    }
}

/// The sums of some rows.
#[derive(Default)]
struct Sums {
    rows: f64,
    bytes: f64,
    time: f64,
    last_size: Option<u64>,
    sizes_differ: bool,
}

impl Sums {
    fn add(&mut self, row: &Latency) {
        self.rows += 1.0;
        self.bytes += row.bytes as f64;
        self.time += row.mean;
        self.sizes_differ |= self
            .last_size
            .replace(row.bytes)
            .is_some_and(|it| it != row.bytes);
    }

    fn are_in(&self, row: &Latency, is_relabelled: bool) -> bool {
        let has_size = |bytes: f64| (row.bytes as f64 - bytes).abs() < 1.0;
        let has_time = |time: f64| (row.mean - time).abs() <= 2e-3 * time;
        let has_mean_time = has_time(self.time / self.rows);
        let is_total =
            has_size(self.bytes) && (has_time(self.time) || is_relabelled && has_mean_time);
        let is_average = self.sizes_differ && has_size(self.bytes / self.rows) && has_mean_time;
        self.rows >= 2.0 && (is_total || is_average)
    }
}

/// Finds summaries by their numbers, whatever their language: at the end, or under a new label.
pub(super) fn check_sums(lines: &[usize], rows: &[Latency]) -> Result<(), ParseError> {
    let (mut all, mut group) = (Sums::default(), Sums::default());
    for (index, row) in rows.iter().enumerate() {
        let is_relabelled = index > 0 && rows[index - 1].label != row.label;
        if (is_relabelled || index + 1 == rows.len())
            && (all.are_in(row, is_relabelled) || group.are_in(row, is_relabelled))
        {
            let problem = "this row's size and time are the sum or the average of those above it; \
                           delete it, or move it to the top if it is a result";
            return Err(ParseError(lines[index], problem.into()));
        }
        if is_relabelled {
            group = Sums::default();
        }
        all.add(row);
        group.add(row);
    }
    Ok(())
}
