//! Finding a table's separator, its header and its first row.

use std::io::Read;

use super::cells::Cells;
use super::sample::{Content, Kind, Record, SAMPLE_RECORDS, contents, number, sample};
use crate::dialect::{Decimal, Dialect};
use crate::error::{Fault, refuse};

/// The separator that leaves the least text in cells that are not numbers.
pub(super) fn separator(head: &[u8], dialect: Dialect) -> u8 {
    if let Some(delimiter) = dialect.delimiter {
        return delimiter.0;
    }
    let score = |&separator: &u8| {
        let mut cells = Cells::new(head, separator);
        let (mut records, mut text) = (0, 0);
        loop {
            match cells.next() {
                Ok(Some(cell)) if records < SAMPLE_RECORDS => {
                    records += usize::from(cell.ends_record);
                    let is_number = match cell.position == 0 && cell.ends_record {
                        // What looks like thousands separators here may be the separator.
                        true => number(cell.text).is_some_and(|number| !number.is_nan()),
                        false => number(cell.text).is_some(),
                    };
                    text += cell.text.len() * usize::from(!is_number);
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
    // The first wins a tie.
    let candidates = match dialect.decimal {
        Some(Decimal::Comma) => b";\t|, ",
        _ => b",;\t| ",
    };
    let candidates = candidates.iter().filter(|&&it| it != b' ' || !has_another);
    candidates.copied().min_by_key(score).unwrap_or(b',')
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
    pub(super) width: usize,
    /// Of the first, the second and the last column.
    pub(super) contents: [Content; 3],
}

impl Layout {
    /// A record with `label_name` in it is the header, unless `header` says that there is none.
    pub(super) fn find(
        cells: Cells<impl Read>,
        label_name: Option<&str>,
        header: Option<bool>,
    ) -> Result<Layout, Fault> {
        let may_comment_names = header != Some(false) && !cells.merges_separators();
        let sample = sample(cells, label_name)?;
        let width = usual_width(&sample);
        let first_wide = || sample.iter().position(|record| record.spans(width));
        let Some(mut start) = full_header(&sample, width).or_else(first_wide) else {
            refuse!("the file has no rows of data");
        };
        let below = sample[start + 1..].iter().rfind(|row| row.spans(width));
        let Some(mut has_header) = header.or_else(|| is_header(&sample[start], below)) else {
            refuse!(
                "line {} could be the header or a row; give --header yes or --header no",
                sample[start].line
            );
        };
        // A damaged row at the top must be reported, not passed over as a title.
        let is_row = |record: &Record| match has_header {
            _ if record.is_comment => false,
            true => record.has_values() && record.kinds.first() != Some(&Kind::Word),
            false => record.has_values() || record.count(Kind::Word) == 0,
        };
        let names_all = |it: &Record| it.kinds.len() == width && it.count(Kind::Word) == width;
        if let Some(first_row) = sample[..start].iter().position(is_row) {
            (start, has_header) = (first_row, header == Some(true));
        } else if may_comment_names
            && width > 1
            && sample[..start].last().is_some_and(names_all)
            && is_header(&sample[start], below) == Some(false)
        {
            // The header is a comment, or its first name is `#`.
            (start, has_header) = (start - 1, true);
        }
        let top = &sample[start];
        Ok(Layout {
            preamble: start,
            line: top.line,
            has_title: sample[..start].iter().any(|above| !above.kinds.is_empty()),
            has_header,
            width: if has_header { top.kinds.len() } else { width },
            contents: contents(&sample[start + usize::from(has_header)..], width),
        })
    }

    /// What the user should hear of.
    pub(super) fn note(&self) -> Option<String> {
        let line = self.line;
        let note = || format!("the table starts at line {line}; the text above it is left out");
        self.has_title.then(note)
    }
}

/// `None` if it could be either a header or a row.
fn is_header(top: &Record, row_below: Option<&Record>) -> Option<bool> {
    if !top.has_values() {
        return Some(top.count(Kind::Word) > 0);
    }
    let below = row_below.map_or(&[][..], |row| &row.kinds);
    let is_name = |pair: (&Kind, &Kind)| matches!(pair, (Kind::Word, Kind::Number | Kind::Boolean));
    let mut names = top.kinds.iter().zip(below).map(is_name);
    let (count, starts_with_name) = (
        names.clone().filter(|&it| it).count(),
        names.next() == Some(true),
    );
    let counts_columns = top.numbers > 0 && !top.miscounts;
    if top.names_the_label
        || top.names_a_label && !top.falls
        || count > top.numbers
        || counts_columns && (top.numbers >= 5 || top.kinds[0] == Kind::Empty)
    {
        return Some(true);
    }
    let is_doubtful = starts_with_name
        || counts_columns && top.numbers + count.min(1) >= 3
        || !top.falls && (top.numbers >= 3 && count > 0 || top.numbers >= 2 && !top.is_timeless);
    (!is_doubtful).then_some(false)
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
