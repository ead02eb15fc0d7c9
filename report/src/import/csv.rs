//! A plain table of AllReduce times, such as the CSV of `bench allreduce`.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::json::{Path, check_version};
use super::{Import, Problem, parse_count, parse_time};
use crate::results::{Latency, PERCENTILES};

/// The header may follow a title and comments.
const MAX_PREAMBLE: usize = 100;

pub(super) fn recognise(text: &str) -> bool {
    find_header(text).is_some()
}

/// The number of lines above the header, and its delimiter.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let mut lines = text.lines().take(MAX_PREAMBLE).enumerate();
    lines.find_map(|(index, line)| {
        let splits = |&delimiter: &u8| {
            let mut cells = line.split(char::from(delimiter));
            cells.any(|cell| heading(cell) == "bytes") && line.contains(char::from(delimiter))
        };
        Some((index, b",;\t".iter().copied().find(splits)?))
    })
}

fn heading(cell: &str) -> String {
    let name = cell.trim_matches(|c: char| c == '"' || c.is_whitespace());
    name.to_lowercase().replace(' ', "_")
}

pub(super) fn read(text: &str, label: &str) -> Result<Import, Problem> {
    let (above, delimiter) = find_header(text).unwrap_or((0, b','));
    let start: usize = text.split_inclusive('\n').take(above).map(str::len).sum();
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .trim(Trim::All)
        .flexible(true)
        .from_reader(&text.as_bytes()[start..]);
    let unreadable = |error: csv::Error| Problem(above + 1, error.to_string());
    let headings = Vec::from_iter(reader.headers().map_err(unreadable)?.iter().map(heading));
    if !headings.iter().any(|name| name == "mean_us") {
        let problem = "there is no column mean_us, the mean time of a call in µs";
        return Err(Problem(above + 1, problem.into()));
    }
    let width = 1 + headings.iter().rposition(|it| !it.is_empty()).unwrap_or(0);
    let mut import = Import {
        description: "A table of mean times.".into(),
        ..Import::default()
    };
    for record in reader.records() {
        let record = record.map_err(unreadable)?;
        let line = above + record.position().map_or(0, |at| at.line() as usize);
        let is_comment = record.len() == 1 && record[0].starts_with('#');
        if is_comment || record.iter().all(str::is_empty) {
            continue;
        }
        let filled = 1
            + (0..record.len())
                .rfind(|&at| !record[at].is_empty())
                .unwrap_or(0);
        if record.len() < width || filled > width {
            let cells = record.len();
            let problem = format!("the row has {cells} cells, and the header {width}");
            return Err(Problem(line, problem));
        }
        let latency = latency(line, &headings, &record, delimiter, label)?;
        import.push(line, latency)?;
    }
    Ok(import)
}

/// Without the apostrophe that keeps a spreadsheet from taking text for a formula.
fn unguarded(text: &str) -> &str {
    let rest = text.strip_prefix('\'');
    rest.filter(|rest| rest.starts_with(['=', '+', '-', '@']))
        .unwrap_or(text)
}

fn latency(
    line: usize,
    headings: &[String],
    record: &StringRecord,
    delimiter: u8,
    label: &str,
) -> Result<Latency, Problem> {
    let cell = |name: &str| {
        let column = headings.iter().position(|heading| heading == name)?;
        record.get(column).filter(|cell| !cell.is_empty())
    };
    let count = |name| cell(name).map(|cell| parse_count(line, name, cell));
    // Where commas part cells, one inside a number may group its thousands.
    let decimal_mark = if delimiter == b',' { '.' } else { ',' };
    let time =
        |name| cell(name).map(|cell| parse_time(line, name, &cell.replace(decimal_mark, ".")));
    let required = |name| Problem(line, format!("{name} is empty or 0"));
    check_version(count("format_version").transpose()?).map_err(|it| Problem(line, it))?;
    let mut percentiles = [None; PERCENTILES.len()];
    for (value, (name, _)) in percentiles.iter_mut().zip(PERCENTILES) {
        *value = time(name).transpose()?;
    }
    let text = |name| cell(name).map(|text| unguarded(text).to_owned());
    let path = Path {
        system: text("system"),
        name: text("name"),
        engine: text("engine"),
        transport: text("transport"),
        protocol: text("protocol"),
        element: text("type"),
    };
    let bytes = count("bytes").transpose()?.filter(|&bytes| bytes > 0);
    Ok(Latency {
        label: path.label(label),
        bytes: bytes.ok_or_else(|| required("bytes"))?,
        workers: count("workers").transpose()?,
        oversubscribed: cell("oversubscribed").is_some_and(|it| it.eq_ignore_ascii_case("true")),
        mean: time("mean_us").ok_or_else(|| required("mean_us"))??,
        percentiles,
        ..Latency::default()
    })
}
