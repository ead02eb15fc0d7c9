//! What the first records of a table look like.

use std::io::Read;

use super::cells::Cells;
use super::header::is_label_name;
use crate::decimals::is_grouped;
use crate::error::{Fault, refuse};
use crate::limits::MAX_FEATURES;
use crate::text;

/// How many records decide the layout, unless they have more than [`SAMPLE_CELLS`] cells.
pub(super) const SAMPLE_RECORDS: usize = 100;
const SAMPLE_CELLS: usize = 1 << 20;

/// A number under either decimal mark. One with thousands separators is NaN.
pub(super) fn number(text: &[u8]) -> Option<f64> {
    let grouped = || is_grouped(text).then_some(f64::NAN);
    text::number(text)
        .or_else(|| text::comma_number(text))
        .or_else(grouped)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Empty,
    Number,
    Boolean,
    /// Such as `n/a`.
    Missing,
    Word,
}

/// What a record looks like.
#[derive(Default)]
pub(super) struct Record {
    /// The kind of each cell, up to the last that is not empty.
    pub(super) kinds: Vec<Kind>,
    pub(super) line: u64,
    pub(super) is_comment: bool,
    /// It has a usual name for a label column; it has the very name that was asked for.
    pub(super) names_a_label: bool,
    pub(super) names_the_label: bool,
    pub(super) numbers: usize,
    /// The numbers in the first two cells, and the last number.
    ends: [Option<f64>; 3],
    /// Its numbers are not 0, 1, 2, ..., as pandas names columns that have no names.
    pub(super) miscounts: bool,
    /// Its numbers do not rise, as years or wavelengths in a header do.
    pub(super) falls: bool,
    /// Some number is no year.
    pub(super) is_timeless: bool,
}

impl Record {
    fn push(&mut self, position: usize, text: &[u8]) {
        if text.is_empty() {
            return;
        }
        let kind = if let Some(value) = number(text) {
            self.miscounts |= value != self.numbers as f64 || text.contains(&b'.');
            self.falls |= self.ends[2].is_some_and(|last| last >= value);
            self.is_timeless |= text.len() != 4 || !(1900.0..2100.0).contains(&value);
            (self.ends[position.min(2)], self.ends[2]) = (Some(value), Some(value));
            self.numbers += 1;
            Kind::Number
        } else if text::boolean(text).is_some() {
            Kind::Boolean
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

    pub(super) fn count(&self, kind: Kind) -> usize {
        self.kinds.iter().filter(|&&other| other == kind).count()
    }

    pub(super) fn has_values(&self) -> bool {
        self.numbers > 0 || self.kinds.contains(&Kind::Boolean)
    }

    /// Whether it fills enough of a table of `width` to be its header or one of its rows.
    pub(super) fn spans(&self, width: usize) -> bool {
        let filled = self.kinds.len() - self.count(Kind::Empty);
        let unnamed_index = self.kinds == [Kind::Empty, Kind::Word] && width == 2;
        !self.is_comment && (2 * filled > width || unnamed_index)
    }
}

pub(super) fn sample(
    mut cells: Cells<impl Read>,
    label_name: Option<&str>,
) -> Result<Vec<Record>, Fault> {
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

/// What a column holds, as far as that tells a label from a feature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Words,
    Booleans,
    /// 1, and 0 or -1.
    Binary,
    /// Each number is one more than the one above.
    Counter,
    Other,
}

/// Of the first, the second and the last column.
pub(super) fn contents(rows: &[Record], width: usize) -> [Content; 3] {
    let rows: Vec<_> = rows.iter().filter(|row| row.kinds.len() == width).collect();
    [(0, 0), (1, 1), (2, width.saturating_sub(1))].map(|(end, column)| {
        let mostly = |kind| {
            let such = rows
                .iter()
                .filter(|row| row.kinds.get(column) == Some(&kind));
            2 * such.count() > rows.len()
        };
        let numbers: Vec<f64> = rows.iter().filter_map(|row| row.ends[end]).collect();
        let is_binary = |low: f64| {
            let has_both = numbers.contains(&low) && numbers.contains(&1.0);
            has_both && numbers.iter().all(|&it| it == low || it == 1.0)
        };
        if mostly(Kind::Word) {
            Content::Words
        } else if mostly(Kind::Boolean) {
            Content::Booleans
        } else if is_binary(0.0) || is_binary(-1.0) {
            Content::Binary
        } else if numbers.len() >= 10 && numbers.is_sorted_by(|a, b| a + 1.0 == *b) {
            Content::Counter
        } else {
            Content::Other
        }
    })
}
