//! Arrays in Fortran order, whose rows have to be pieced together from all over the file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{Array, pieces};
use crate::error::Fault;
use crate::formats::element::Buffers;
use crate::formats::reader::Pass;
use crate::input::BUFFER;

/// How much of a column-major array is turned into rows at a time.
const TILE_BYTES: usize = 8 << 20;

impl Array {
    /// Reads tiles of whole rows, or of part of one row if even that is larger than a tile.
    pub(super) fn read_column_major(&self, file: &File, pass: &mut Pass) -> Result<(), Fault> {
        let size = self.element.size();
        let length = self.offset + (self.rows * self.width * size) as u64;
        match file.metadata()?.len() {
            actual if actual < length => return Err(self.wrong_length("is cut short")),
            actual if actual > length => return Err(self.wrong_length("goes on after its data")),
            _ => {}
        }
        let wanted = pass.columns.clone();
        let tile_width = wanted.len().clamp(1, TILE_BYTES / size);
        let mut window = PageReader::new(file, length);
        let (mut tile, mut buffers) = (Vec::new(), Buffers::default());
        for rows in pieces(0..self.rows, TILE_BYTES / size / tile_width) {
            let mut ended = 0;
            for columns in pieces(wanted.clone(), tile_width) {
                self.read_tile(&mut window, &rows, &columns, &mut tile)?;
                for row in tile.chunks(columns.len() * size) {
                    for (piece, raw) in row.chunks(BUFFER).enumerate() {
                        let first = columns.start + piece * BUFFER / size;
                        self.emit(first, raw, &mut buffers, pass)?;
                    }
                    if columns.end == wanted.end {
                        pass.end_row()?;
                        ended += 1;
                    }
                }
            }
            (ended..rows.len()).try_for_each(|_| pass.end_row())?;
        }
        Ok(())
    }

    fn read_tile(
        &self,
        window: &mut PageReader,
        rows: &Range<usize>,
        columns: &Range<usize>,
        tile: &mut Vec<u8>,
    ) -> io::Result<()> {
        let size = self.element.size();
        tile.resize(rows.len() * columns.len() * size, 0);
        for (across, column) in columns.clone().enumerate() {
            let first = self.stored_position(column) * self.rows + rows.start;
            let raw = window.read(self.offset + (first * size) as u64, rows.len() * size)?;
            for (down, element) in raw.chunks_exact(size).enumerate() {
                tile[(down * columns.len() + across) * size..][..size].copy_from_slice(element);
            }
        }
        Ok(())
    }

    /// Where a column-major array keeps a column: there the first dimension runs fastest.
    fn stored_position(&self, mut column: usize) -> usize {
        self.row_shape.iter().rev().fold(0, |position, &length| {
            let index = column % length;
            column /= length;
            position * length + index
        })
    }
}

/// Reads at any offset, a page or more at a time, so that short columns share a system call.
struct PageReader<'a> {
    file: &'a File,
    file_length: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl<'a> PageReader<'a> {
    fn new(file: &'a File, file_length: u64) -> PageReader<'a> {
        PageReader {
            file,
            file_length,
            start: 0,
            bytes: Vec::new(),
        }
    }

    fn read(&mut self, offset: u64, length: usize) -> io::Result<&[u8]> {
        if offset < self.start || offset + length as u64 > self.start + self.bytes.len() as u64 {
            let available = (self.file_length - offset) as usize;
            self.bytes.resize(length.max(4096).min(available), 0);
            self.file.read_exact_at(&mut self.bytes, offset)?;
            self.start = offset;
        }
        Ok(&self.bytes[(offset - self.start) as usize..][..length])
    }
}
