//! Tables of text: CSV and its relatives with semicolons, tabs, bars or spaces.

mod cells;
mod columns;
mod header;
mod layout;
mod sample;

use std::fmt;

pub(super) use self::columns::{check_names_digest, match_names};
pub use self::header::fold;
use super::reader::{OpenRequest, Pass, Reader};
use crate::decimals::DecimalParser;
use crate::dialect::Decimal;
use crate::error::{Fault, quoted, refuse};
use crate::input::Bytes;
use crate::source::Schema;
use crate::text;
use cells::{Cell, Cells};
use columns::{Columns, Role};
use header::Header;
use layout::Layout;

pub(super) fn open(_: &[u8], request: &mut OpenRequest) -> Result<Option<Box<dyn Reader>>, Fault> {
    let Some(head) = request.text_head()? else {
        return Ok(None);
    };
    let dialect = request.source.dialect;
    let separator = layout::separator(&head, dialect);
    let input = request.input;
    let cells = || Cells::new(text::decode(input.bytes()), separator);
    let of_model = request.model.and_then(|model| model.label_name.as_deref());
    let label_name = request.source.label_column.as_deref().or(of_model);
    let layout = Layout::find(cells(), label_name, dialect.header)?;
    request.notes.extend(layout.note());
    let mut header = Header::default();
    if layout.has_header {
        let mut cells = cells();
        cells.skip_records(layout.preamble)?;
        header = Header::read(&mut cells, layout.width, label_name)?;
        request.notes.extend(header.note());
    }
    let columns = Columns::assign(&layout, header, request)?;
    let mut schema = request.model.cloned().unwrap_or_else(|| columns.schema());
    if layout.has_header && schema.feature_names.is_none() {
        let mut cells = cells();
        cells.skip_records(layout.preamble)?;
        let digest = columns.names_digest(&mut cells)?;
        match request.model {
            None => schema.names_digest = Some(digest),
            Some(model) => check_names_digest(Some(digest), model)?,
        }
    }
    Ok(Some(Box::new(CsvReader {
        separator,
        decimal: dialect.decimal,
        first_row: layout.preamble + usize::from(layout.has_header),
        has_header: layout.has_header,
        schema,
        columns,
    })))
}

struct CsvReader {
    separator: u8,
    decimal: Option<Decimal>,
    /// The number of records before the first row.
    first_row: usize,
    has_header: bool,
    columns: Columns,
    schema: Schema,
}

/// What is known of the record that is being read.
#[derive(Default)]
struct Row {
    /// One past its last cell that is not empty. A record with none is no row.
    filled: usize,
    /// Its first empty cell that should have had a value.
    gap: Option<usize>,
}

impl Reader for CsvReader {
    fn schema(&self) -> Option<&Schema> {
        Some(&self.schema)
    }

    fn has_labels(&self) -> bool {
        true
    }

    fn guessed_the_label(&self) -> bool {
        self.columns.label_is_guessed
    }

    fn read(&self, bytes: &mut Bytes, pass: &mut Pass) -> Result<(), Fault> {
        if pass.labels.is_some() && self.columns.label.is_none() {
            let name = self.schema.label_name.as_ref().map(quoted);
            let name = name.map_or(String::new(), |name| format!(" {name}"));
            refuse!("it has the model's features, but no label column{name} to test against");
        }
        let mut cells = Cells::new(text::decode(bytes), self.separator);
        cells.skip_records(self.first_row)?;
        let mut decimals = DecimalParser::new(self.decimal, Some(self.separator));
        let mut row = Row::default();
        // The line after the last record, and the first empty row.
        let (mut next_line, mut empty) = (cells.line(), None);
        loop {
            // Moving the cell out of its result would cost a tenth of the time.
            let next = cells.next();
            let Ok(Some(cell)) = &next else {
                next?;
                break;
            };
            let is_alone = cell.position == 0 && cell.ends_record;
            if !(is_alone && cell.text.starts_with(b"# ")) {
                self.read_cell(cell, &mut row, &mut decimals, pass)?;
            }
            if !cell.ends_record {
                continue;
            }
            decimals.check_row()?;
            // A blank line is a row only in a table of one column.
            if self.columns.width == 1 && cell.line > next_line {
                empty = empty.or(Some(next_line));
            }
            next_line = cell.line + 1;
            let row = std::mem::take(&mut row);
            if row.filled == 0 {
                let is_row = !is_alone || self.columns.width == 1 && cell.text.is_empty();
                empty = empty.or(is_row.then_some(cell.line));
                // Unlike a blank line, `""` is a missing value even at the end of the file.
                if pass.is_positional && is_alone && is_row {
                    refuse_empty_row(cell.line)?;
                }
            } else if let Some(line) = empty.filter(|_| pass.is_positional) {
                refuse_empty_row(line)?;
            } else {
                self.end_record(cell, row, pass)?;
            }
        }
        pass.grouping = decimals.grouping();
        // The cell that settles it may be in any column, so a shard's pass cannot judge.
        if pass.columns.len() == self.schema.features {
            decimals.check_file()?;
        }
        Ok(())
    }
}

fn refuse_empty_row(line: u64) -> Result<(), Fault> {
    refuse!("line {line} is an empty row, which can get no prediction; fill it in or remove it")
}

impl CsvReader {
    #[inline]
    fn read_cell(
        &self,
        cell: &Cell,
        row: &mut Row,
        decimals: &mut DecimalParser,
        pass: &mut Pass,
    ) -> Result<(), Fault> {
        let place = self.place(cell.line, cell.position);
        let role = match cell.position < self.columns.width {
            true => self.columns.role(cell.position),
            false => Role::Unused,
        };
        if cell.text.is_empty() {
            let is_needed = match role {
                Role::Label => pass.labels.is_some(),
                Role::Feature(_) => true,
                Role::Unused => false,
            };
            row.gap = row.gap.or(is_needed.then_some(cell.position));
            return Ok(());
        }
        row.filled = cell.position + 1;
        match role {
            Role::Label => {
                let spelling = decimals.label(cell.text, cell.line, cell.position);
                if let Some(labels) = &mut pass.labels {
                    let spelling = spelling.map_err(|problem| Fault::at(&place, problem))?;
                    labels.push(spelling.as_deref().unwrap_or(cell.text), place)?;
                }
            }
            Role::Feature(feature) if pass.wants(feature) => {
                let number = decimals.number(cell.text, cell.line, cell.position);
                let number = number.or_else(|| text::boolean(cell.text));
                let Some(value) = number.and_then(text::in_range) else {
                    let problem = decimals.unusable(cell.text, number);
                    return Err(Fault::at(place, problem + self.hint(cell, pass)));
                };
                pass.value(feature, value);
            }
            Role::Feature(_) | Role::Unused => {}
        }
        Ok(())
    }

    fn end_record(&self, last: &Cell, row: Row, pass: &mut Pass) -> Result<(), Fault> {
        let (line, width) = (last.line, self.columns.width);
        let cells = row.filled.max(width.min(last.position + 1));
        if cells != width {
            let noun = if cells == 1 { "cell" } else { "cells" };
            refuse!("line {line} has {cells} {noun}, but the table has {width} columns");
        }
        if let Some(position) = row.gap {
            let problem = "the cell is empty; fill it in or remove the row";
            return Err(Fault::at(self.place(line, position), problem));
        }
        pass.end_row()
    }

    /// What may be wrong where a word stands among the features of the first row.
    #[cold]
    fn hint(&self, cell: &Cell, pass: &Pass) -> &'static str {
        let is_word = sample::number(cell.text).is_none() && !text::is_missing_mark(cell.text);
        match (is_word && pass.rows() == 0, self.has_header) {
            (false, _) => "",
            (true, true) => "; remove this column, or if it is the label, name it with --label",
            (true, false) => {
                "; if this line is the header, give --header yes, and if this column is the label, name it with --label"
            }
        }
    }

    fn place(&self, line: u64, position: usize) -> CellPosition<'_> {
        CellPosition {
            columns: &self.columns,
            line,
            position,
        }
    }
}

struct CellPosition<'a> {
    columns: &'a Columns,
    line: u64,
    position: usize,
}

impl fmt::Display for CellPosition<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.columns.describe(self.position);
        write!(formatter, "line {}, {column}", self.line)
    }
}
