//! A plain table of AllReduce times, such as the CSV of `bench allreduce`.

mod row;

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use wiresum_data::Decimal;

use super::decimal;
use super::parse::{Import, Input, MAX_RESULTS, ParseError};
use super::summary::{Labels, check_sums};
use row::{NUMBERS, OTHERS, Row, TIMES};

/// The header may follow a title and comments.
const MAX_PREAMBLE: usize = 100;

pub(super) fn recognise(text: &str) -> bool {
    find_header(text).is_some()
}

/// The number of lines above the header, and its delimiter.
fn find_header(text: &str) -> Option<(usize, u8)> {
    let first_with = |names: &[&str]| {
        let mut lines = text.lines().take(MAX_PREAMBLE).enumerate();
        lines.find_map(|(index, line)| {
            let splits = |&delimiter: &u8| {
                let cells = || line.split(char::from(delimiter));
                let has = |name: &&str| cells().any(|cell| heading(cell) == *name);
                line.contains(char::from(delimiter)) && names.iter().all(has)
            };
            Some((index, b",;\t".iter().copied().find(splits)?))
        })
    };
    first_with(&["bytes", "mean_us"]).or_else(|| first_with(&["bytes"]))
}

fn heading(cell: &str) -> String {
    let name = cell.trim_matches(|c: char| c == '"' || c.is_whitespace());
    name.to_lowercase().replace(' ', "_")
}

struct Table<'a> {
    /// From the header on.
    text: &'a str,
    lines_above: usize,
    delimiter: u8,
    headings: Vec<String>,
    /// Of those that are read.
    columns: Vec<(&'static str, usize)>,
}

pub(super) fn read(input: Input) -> Result<Import, ParseError> {
    let table = Table::open(input.text)?;
    let mut labels = Labels::default();
    for (line, row) in table.rows().take(MAX_RESULTS + 1).flatten() {
        labels.see(line, &table.headings, row);
    }
    labels.check()?;
    let decimal = input.decimal.or_else(|| table.decimal());
    let mut import = Import {
        description: "A table of times.".into(),
        ..Import::default()
    };
    let mut lines = Vec::new();
    for row in table.rows() {
        let (line, cells) = row?;
        table.check_shape(line, &cells)?;
        let row = Row {
            table: &table,
            line,
            cells,
            decimal,
        };
        import.push(line, row.latency(input.label)?)?;
        lines.push(line);
    }
    // `bench allreduce` writes no summary, and one that was added has its own version or none.
    let is_ours = |(_, row): (_, StringRecord)| table.cell(&row, "format_version") == Some("1");
    if !table.rows().flatten().all(is_ours) {
        check_sums(&lines, &import.latencies)?;
    }
    Ok(import)
}

impl<'a> Table<'a> {
    fn open(text: &'a str) -> Result<Table<'a>, ParseError> {
        let (lines_above, delimiter) = find_header(text).unwrap_or((0, b','));
        let preamble = text.split_inclusive('\n').take(lines_above);
        let mut table = Table {
            text: &text[preamble.map(str::len).sum()..],
            lines_above,
            delimiter,
            headings: Vec::new(),
            columns: Vec::new(),
        };
        let refuse = |problem: String| ParseError(lines_above + 1, problem);
        let mut reader = table.reader();
        let header = reader.headers().map_err(|it| refuse(it.to_string()))?;
        table.headings = header.iter().take(filled(header)).map(heading).collect();
        for name in TIMES.into_iter().chain(NUMBERS).chain(OTHERS) {
            let mut found = (0..).zip(&table.headings).filter(|(_, it)| *it == name);
            match (found.next(), found.next()) {
                (_, Some(_)) => return Err(refuse(format!("two columns are named {name}"))),
                (Some((column, _)), _) => table.columns.push((name, column)),
                (None, _) if name == "mean_us" => {
                    let problem = "there is no column mean_us, the mean time of a call in µs";
                    return Err(refuse(problem.into()));
                }
                (None, _) => {}
            }
        }
        Ok(table)
    }

    fn reader(&self) -> Reader<&'a [u8]> {
        ReaderBuilder::new()
            .delimiter(self.delimiter)
            .trim(Trim::All)
            .flexible(true)
            .from_reader(self.text.as_bytes())
    }

    /// Each with its line, and without comments and empty rows.
    fn rows(&self) -> impl Iterator<Item = Result<(usize, StringRecord), ParseError>> {
        self.reader().into_records().filter_map(|row| {
            let row = match row {
                Ok(row) => row,
                Err(error) => {
                    return Some(Err(ParseError(self.lines_above + 1, error.to_string())));
                }
            };
            let line = self.lines_above + row.position().map_or(0, |at| at.line() as usize);
            let is_comment = filled(&row) == 1 && row[0].starts_with('#');
            (filled(&row) > 0 && !is_comment).then_some(Ok((line, row)))
        })
    }

    fn cell<'r>(&self, row: &'r StringRecord, name: &str) -> Option<&'r str> {
        let (_, column) = self.columns.iter().find(|(known, _)| *known == name)?;
        row.get(*column).filter(|cell| !cell.is_empty())
    }

    /// The decimal mark, if the file settles it.
    fn decimal(&self) -> Option<Decimal> {
        // As a program prints times with `%.3f`. Beside a bare `950`, `1.658` may be 1,658.
        let mut is_printed = self.delimiter == b',';
        for (_, row) in self.rows().take(MAX_RESULTS + 1).flatten() {
            let times = || TIMES.into_iter().filter_map(|name| self.cell(&row, name));
            let counts = NUMBERS.into_iter().filter_map(|name| self.cell(&row, name));
            if let Some(shown) = times().chain(counts.clone()).find_map(decimal::shown_by) {
                return Some(shown);
            }
            is_printed &= times().all(|time| time.contains('.'))
                && counts.clone().all(|count| !count.contains(','));
        }
        is_printed.then_some(Decimal::Point)
    }

    fn check_shape(&self, line: usize, row: &StringRecord) -> Result<(), ParseError> {
        let (cells, width) = (row.len(), self.headings.len());
        let problem = if cells < width || filled(row) > width {
            format!("the row has {cells} cells, and the header {width}")
        } else if row[0].starts_with('#') {
            "the row starts with #, so it may be a comment; delete it, or the #".into()
        } else {
            return Ok(());
        };
        Err(ParseError(line, problem))
    }
}

/// The number of cells up to the last that is not empty.
fn filled(row: &StringRecord) -> usize {
    let last = (0..row.len()).rfind(|&column| !row[column].is_empty());
    last.map_or(0, |last| last + 1)
}
