//! Splitting a table into cells, one at a time, so that no row has to fit in memory.

use std::io::{BufRead, BufReader, Chain, Read};

use csv_core::ReadFieldResult;

use crate::error::Fault;
use crate::input::BUFFER;

pub(super) struct Cell<'a> {
    /// The content, with no quotes and no space around it.
    pub(super) text: &'a [u8],
    /// The place in its record, from 0.
    pub(super) position: usize,
    pub(super) ends_record: bool,
    /// The line on which it ends, from 1.
    pub(super) line: u64,
}

pub(super) struct Cells<R> {
    /// With a line end added, so that only an open quote lets a cell run to the very end.
    source: BufReader<Chain<R, &'static [u8]>>,
    parser: csv_core::Reader,
    /// Columns that are lined up with spaces have any number of them in between.
    merge_separators: bool,
    text: Box<[u8]>,
    position: usize,
}

impl<R: Read> Cells<R> {
    /// The cells of text whose lines end with `\n`.
    pub(super) fn new(text: R, separator: u8) -> Cells<R> {
        Cells {
            source: BufReader::with_capacity(BUFFER, text.chain(&b"\n"[..])),
            parser: csv_core::ReaderBuilder::new().delimiter(separator).build(),
            merge_separators: separator == b' ',
            // The parser needs a byte to spare.
            text: vec![0; BUFFER + 1].into(),
            position: 0,
        }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<Cell<'_>>, Fault> {
        let mut length = 0;
        let first_line = self.parser.line();
        let (ends_record, ends_line) = loop {
            let input = self.source.fill_buf()?;
            let (result, read, written) = self.parser.read_field(input, &mut self.text[length..]);
            let at_end = input.is_empty();
            let ends_line = input[..read].ends_with(b"\n");
            self.source.consume(read);
            length += written;
            match result {
                ReadFieldResult::InputEmpty => {}
                ReadFieldResult::Field { record_end: false }
                    if self.merge_separators && length == 0 => {}
                ReadFieldResult::Field { record_end } if !at_end => break (record_end, ends_line),
                ReadFieldResult::End => return Ok(None),
                ReadFieldResult::Field { .. } | ReadFieldResult::OutputFull => {
                    return Err(Fault::at(
                        format!("line {first_line}, column {}", self.position + 1),
                        format!("a quote is left open, or the cell is longer than {BUFFER} bytes"),
                    ));
                }
            }
        };
        let position = self.position;
        self.position = if ends_record { 0 } else { position + 1 };
        Ok(Some(Cell {
            text: tidy(&self.text[..length]),
            position,
            ends_record,
            line: self.parser.line() - u64::from(ends_line),
        }))
    }

    pub(super) fn merges_separators(&self) -> bool {
        self.merge_separators
    }

    /// The line on which the next cell starts, unless blank lines come first.
    pub(super) fn line(&self) -> u64 {
        self.parser.line()
    }

    /// Passes over `count` records. Blank lines are no records.
    pub(super) fn skip_records(&mut self, mut count: usize) -> Result<(), Fault> {
        while count > 0
            && let Some(cell) = self.next()?
        {
            count -= usize::from(cell.ends_record);
        }
        Ok(())
    }
}

#[inline]
fn tidy(text: &[u8]) -> &[u8] {
    match text.trim_ascii() {
        // After a space, the parser takes quotes for content.
        [b'"', inner @ .., b'"'] if text[0] == b' ' => inner.trim_ascii(),
        // No-break and ideographic spaces come with text that was pasted.
        text @ ([0x80..=0xff, ..] | [.., 0x80..=0xff]) => {
            str::from_utf8(text).map_or(text, |text| text.trim().as_bytes())
        }
        text => text,
    }
}
