//! Finding a table's separator, its header and its first row.

use std::io::Read;

use super::cells::Cells;
use super::header::is_label_name;
use crate::error::{Fault, refuse};
use crate::{MAX_FEATURES, text};

/// How many records decide the layout, unless they have more than [`SAMPLE_CELLS`] cells.
const SAMPLE_RECORDS: usize = 100;
const SAMPLE_CELLS: usize = 1 << 20;

/// The separator that leaves the least text in cells that are not numbers.
pub(super) fn separator(head: &[u8]) -> u8 {
    let score = |&separator: &u8| {
        let mut cells = Cells::new(head, separator);
        let (mut records, mut text) = (0, 0);
        loop {
            match cells.next() {
                Ok(Some(cell)) if records < SAMPLE_RECORDS => {
                    records += usize::from(cell.ends_record);
                    text += cell.text.len() * usize::from(number(cell.text).is_none());
                }
                // The whole head is one cell.
                Err(_) if records == 0 && text == 0 => return usize::MAX,
                _ => return text,
            }
        }
    };
    // Names and titles have spaces too, so a space separates only rows with no other separator.
    let last_line = head.trim_ascii_end().rsplit(|&byte| byte == b'\n').next();
    let has_another = last_line.is_some_and(|line| line.iter().any(|b| b",;\t|".contains(b)));
    let candidates: &[u8] = if has_another { b",;\t|" } else { b",;\t| " };
    candidates.iter().copied().min_by_key(score).unwrap_or(b',')
}

fn number(text: &[u8]) -> Option<f64> {
    text::number(text).or_else(|| text::comma_number(text))
}

/// Where the table is in the file.
pub(super) struct Layout {
    /// The number of records above the header, or above the first row if there is none.
    pub(super) preamble: usize,
    /// The line of the header or first row.
    line: u64,
    /// Whether text was passed over to get there.
    has_title: bool,
    pub(super) has_header: bool,
    /// Whether the top line could be either a header or a row.
    top_is_doubtful: bool,
    pub(super) width: usize,
    /// The first or the last column, if it alone holds words.
    pub(super) word_column: Option<usize>,
}

impl Layout {
    /// A record with `label_name` in it is the header, whatever else it holds.
    pub(super) fn find(cells: Cells<impl Read>, label_name: Option<&str>) -> Result<Layout, Fault> {
        let sample = sample(cells, label_name)?;
        let width = usual_width(&sample);
        let first_wide = || sample.iter().position(|record| record.spans(width));
        let Some(mut start) = full_header(&sample, width).or_else(first_wide) else {
            refuse!("the file has no rows of data");
        };
        let below = sample[start + 1..].iter().rfind(|row| row.spans(width));
        let has_header = sample[start].is_header(below);
        // A damaged row at the top must be reported, not passed over as a title.
        let is_row = |record: &Record| {
            let caption = has_header && record.kinds.first() == Some(&Kind::Word);
            record.count(Kind::Number) > 0 && !record.is_comment && !caption
        };
        let first_row = sample[..start].iter().position(is_row);
        let has_header = has_header && first_row.is_none();
        start = first_row.unwrap_or(start);
        let top = &sample[start];
        Ok(Layout {
            preamble: start,
            line: top.line,
            has_title: sample[..start].iter().any(|above| !above.kinds.is_empty()),
            has_header,
            top_is_doubtful: top.numbers > 0 && (has_header || top.numbers >= 3 && !top.miscounts),
            width: if has_header { top.kinds.len() } else { width },
            word_column: word_column(&sample[start + usize::from(has_header)..], width),
        })
    }

    /// The guesses that the user should hear of.
    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let line = self.line;
        let title = format!("the table starts at line {line}; the text above it is left out");
        let top = match self.has_header {
            true => format!("line {line} is taken for the header, though it has numbers"),
            false => format!("line {line} is taken for a row; if it is a header, remove it"),
        };
        let notes = [
            self.has_title.then_some(title),
            self.top_is_doubtful.then_some(top),
        ];
        notes.into_iter().flatten()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Empty,
    Number,
    /// Such as `n/a`.
    Missing,
    Word,
}

/// What a record looks like.
#[derive(Default)]
struct Record {
    /// The kind of each cell, up to the last that is not empty.
    kinds: Vec<Kind>,
    line: u64,
    is_comment: bool,
    /// It has a usual name for a label column; it has the very name that was asked for.
    names_a_label: bool,
    names_the_label: bool,
    numbers: usize,
    last_number: Option<f64>,
    /// Its numbers are not 0, 1, 2, ..., as pandas names columns that have no names.
    miscounts: bool,
    /// Its numbers do not rise, as years or wavelengths in a header do.
    falls: bool,
}

impl Record {
    fn push(&mut self, position: usize, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        let kind = if let Some(value) = number(text) {
            self.miscounts |= value != self.numbers as f64 || text.contains(&b'.');
            self.falls |= self.last_number.is_some_and(|last| last >= value);
            self.last_number = Some(value);
            self.numbers += 1;
            Kind::Number
        } else if text::is_missing_mark(text) {
            Kind::Missing
        } else {
            self.is_comment |= position == 0 && (text.starts_with(b"# ") || text == b"#");
            self.names_a_label |= text.len() > 1 && is_label_name(text);
            Kind::Word
        };
        self.kinds.resize(position, Kind::Empty);
        self.kinds.push(kind);
    }

    fn count(&self, kind: Kind) -> usize {
        self.kinds.iter().filter(|&&other| other == kind).count()
    }

    /// Whether it fills enough of a table of `width` to be its header or one of its rows.
    fn spans(&self, width: usize) -> bool {
        let filled = self.kinds.len() - self.count(Kind::Empty);
        let unnamed_index = self.kinds == [Kind::Empty, Kind::Word] && width == 2;
        !self.is_comment && (2 * filled > width || unnamed_index)
    }

    fn is_header(&self, row_below: Option<&Record>) -> bool {
        if self.numbers == 0 {
            return self.count(Kind::Word) > 0;
        }
        let below = row_below.map_or(&[][..], |row| &row.kinds);
        let pairs = self.kinds.iter().zip(below);
        let names = pairs
            .filter(|&pair| pair == (&Kind::Word, &Kind::Number))
            .count();
        let unnamed_index = self.kinds[0] == Kind::Empty;
        self.names_the_label
            || self.names_a_label && !self.falls
            || names > self.numbers
            || !self.miscounts && (self.numbers >= 5 || unnamed_index)
            || !self.miscounts && self.numbers >= 2 && names > 0
            || !self.falls && self.numbers >= 3 && names > 0
    }
}

fn sample(mut cells: Cells<impl Read>, label_name: Option<&str>) -> Result<Vec<Record>, Fault> {
    let mut records = Vec::new();
    let mut record = Record::default();
    let mut seen = 0;
    while let Some(cell) = cells.next()? {
        if cell.position > MAX_FEATURES {
            let line = cell.line;
            refuse!("line {line} has more columns than the limit of {MAX_FEATURES}");
        }
        record.push(cell.position, cell.text);
        let is_label_name = label_name.is_some_and(|name| name.as_bytes() == cell.text);
        record.names_the_label |= is_label_name && number(cell.text).is_none();
        if cell.ends_record {
            record.line = cell.line;
            seen += record.kinds.len();
            records.push(std::mem::take(&mut record));
            if records.len() == SAMPLE_RECORDS || seen > SAMPLE_CELLS && records.len() > 1 {
                break;
            }
        }
    }
    // A name that recurs is a value, as `spam` may be in the column `spam`.
    if records.iter().filter(|r| r.names_the_label).count() > 1 {
        records.iter_mut().for_each(|r| r.names_the_label = false);
    }
    Ok(records)
}

/// The commonest width of the records that hold numbers, or failing that of any. Ties go to
/// the wider.
fn usual_width(sample: &[Record]) -> usize {
    let votes = |width: usize| {
        let voters = sample
            .iter()
            .filter(|r| r.kinds.len() == width && !r.is_comment);
        let with_numbers = voters.clone().filter(|record| record.numbers > 0);
        (with_numbers.count(), voters.count(), width)
    };
    let widths = sample.iter().map(|record| record.kinds.len());
    let widths = widths.filter(|&width| width > 0);
    widths.max_by_key(|&width| votes(width)).unwrap_or(0)
}

/// A name for every column, with only narrower captions above it, however wide those are.
fn full_header(sample: &[Record], width: usize) -> Option<usize> {
    let is_caption = |record: &Record| {
        let opens_with_word = record.kinds.first() == Some(&Kind::Word);
        let is_narrow = record.kinds.len() < width && (opens_with_word || record.numbers == 0);
        record.is_comment || is_narrow
    };
    let first = sample.iter().position(|record| !is_caption(record))?;
    (width > 0 && sample[first].count(Kind::Word) == width).then_some(first)
}

fn word_column(rows: &[Record], width: usize) -> Option<usize> {
    let rows: Vec<_> = rows.iter().filter(|row| row.kinds.len() == width).collect();
    let holds_words = |column: usize| {
        let words = rows.iter().filter(|row| row.kinds[column] == Kind::Word);
        2 * words.count() > rows.len()
    };
    match (holds_words(0), holds_words(width - 1)) {
        (true, false) => Some(0),
        (false, true) => Some(width - 1),
        _ => None,
    }
}
