//! What IDX and `.npy` share: a header, then the elements of one array.
//!
//! The first dimension is the rows. The others are flattened, the last one fastest.

mod column_major;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use super::element::{Buffers, Decoded, Element};
use super::reader::{OpenRequest, Pass, Reader};
use crate::error::{Fault, refuse};
use crate::input::{BUFFER, Bytes};
use crate::labels::LabelsBuilder;
use crate::limits::{MAX_FEATURES, MAX_ROWS};
use crate::source::Schema;
use crate::text;

/// An array's header.
pub(crate) struct Array {
    element: Element,
    rows: usize,
    /// The dimensions after the first, and their product.
    row_shape: Vec<usize>,
    width: usize,
    column_major: bool,
    /// Where the elements start.
    offset: u64,
}

impl Array {
    pub(super) fn new(
        element: Element,
        shape: &[usize],
        column_major: bool,
        offset: usize,
    ) -> Result<Array, Fault> {
        let Some((&rows, row_shape)) = shape.split_first() else {
            refuse!("the array is a single value, not rows of data");
        };
        let width = row_shape.iter().fold(1usize, |a, &b| a.saturating_mul(b));
        if rows == 0 || width == 0 {
            refuse!("the array is empty: its shape is {shape:?}");
        } else if rows > MAX_ROWS || width > MAX_FEATURES {
            refuse!(
                "the header gives the shape {shape:?}; the limits are {MAX_ROWS} rows and \
                 {MAX_FEATURES} features"
            );
        }
        Ok(Array {
            element,
            rows,
            row_shape: row_shape.to_vec(),
            width,
            column_major: column_major && width > 1,
            offset: offset as u64,
        })
    }

    pub(super) fn into_reader(self, request: &OpenRequest) -> Result<Box<dyn Reader>, Fault> {
        request.refuse_csv_options("an array, whose labels come from --labels FILE")?;
        if self.element.is_text() {
            refuse!("the array holds strings; features must be numbers");
        }
        if let Some(model) = request.model.filter(|model| model.features != self.width) {
            let (width, features) = (self.width, model.features);
            refuse!("its rows have {width} features, but the model has {features}");
        }
        let unpacked = self.column_major.then(|| request.input.unpacked());
        Ok(Box::new(ArrayReader {
            schema: Schema::new(self.width),
            unpacked: unpacked.transpose()?,
            array: self,
        }))
    }

    pub(crate) fn read_labels(
        &self,
        bytes: &mut Bytes,
        labels: &mut LabelsBuilder,
    ) -> Result<(), Fault> {
        if self.width != 1 {
            refuse!(
                "labels are one value a row, but this array has {}; if they are one-hot, save \
                 their argmax",
                self.width
            );
        }
        let mut elements = self.elements(bytes)?;
        let mut raw = vec![0; self.element.size()];
        for row in 1..=self.rows {
            self.fill(&mut elements, &mut raw)?;
            labels.push(&self.element.spell(&raw), format_args!("row {row}"))?;
        }
        self.expect_end(elements)
    }

    fn elements(&self, bytes: impl Read) -> Result<impl Read, Fault> {
        let mut bytes = BufReader::with_capacity(BUFFER, bytes);
        io::copy(&mut bytes.by_ref().take(self.offset), &mut io::sink())?;
        Ok(bytes)
    }

    fn fill(&self, elements: &mut impl Read, raw: &mut [u8]) -> Result<(), Fault> {
        elements
            .read_exact(raw)
            .map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => self.wrong_length("is cut short"),
                _ => error.into(),
            })
    }

    fn expect_end(&self, mut elements: impl Read) -> Result<(), Fault> {
        match elements.read(&mut [0])? {
            0 => Ok(()),
            _ => Err(self.wrong_length("goes on after its data")),
        }
    }

    fn wrong_length(&self, problem: &str) -> Fault {
        Fault::Invalid(format!(
            "the file {problem}: its header promises {} rows of {} values",
            self.rows, self.width
        ))
    }

    /// Hands on the wanted part of `raw`, the elements of the current row from column `first`.
    fn emit(
        &self,
        first: usize,
        raw: &[u8],
        buffers: &mut Buffers,
        pass: &mut Pass,
    ) -> Result<(), Fault> {
        let size = self.element.size();
        let start = first.max(pass.columns.start);
        let end = (first + raw.len() / size).min(pass.columns.end);
        if start >= end {
            return Ok(());
        }
        let raw = &raw[(start - first) * size..(end - first) * size];
        let values = self.element.decode(raw, buffers);
        if let Some(at) = values.first_unusable() {
            let mut spelled = self.element.spell(&raw[at * size..][..size]);
            let value = text::number(&spelled);
            if let Some(value) = value {
                spelled = format!("{value:e}").into_bytes();
            }
            let place = format!("row {}, column {}", pass.rows() + 1, start + at + 1);
            return Err(Fault::at(place, text::unusable(&spelled, value)));
        }
        match values {
            Decoded::F32(values) => pass.run(start, values),
            Decoded::F64(values) => pass.run_f64(start, values),
        }
        Ok(())
    }

    fn read_row_major(&self, bytes: &mut Bytes, pass: &mut Pass) -> Result<(), Fault> {
        let mut elements = self.elements(bytes)?;
        let size = self.element.size();
        let (mut raw, mut buffers) = (vec![0; BUFFER], Buffers::default());
        for _ in 0..self.rows {
            for piece in pieces(0..self.width, BUFFER / size) {
                let raw = &mut raw[..piece.len() * size];
                self.fill(&mut elements, raw)?;
                self.emit(piece.start, raw, &mut buffers, pass)?;
            }
            pass.end_row()?;
        }
        self.expect_end(elements)
    }
}

fn pieces(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(length)
        .map(move |start| start..end.min(start + length))
}

struct ArrayReader {
    array: Array,
    schema: Schema,
    /// For a column-major array, which cannot be read from front to back.
    unpacked: Option<File>,
}

impl Reader for ArrayReader {
    fn schema(&self) -> Option<&Schema> {
        Some(&self.schema)
    }

    fn has_labels(&self) -> bool {
        false
    }

    fn read(&self, bytes: &mut Bytes, pass: &mut Pass) -> Result<(), Fault> {
        match &self.unpacked {
            Some(file) => self.array.read_column_major(file, pass),
            None => self.array.read_row_major(bytes, pass),
        }
    }
}
