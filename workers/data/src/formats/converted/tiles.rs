//! What a tile holds, and the reading of a band's tiles.
//!
//! They are read, not mapped: a mapped file that another program cuts short kills its reader.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use twox_hash::XxHash3_64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::index::{Index, damaged};
use crate::bits::Bits;
use crate::error::Fault;
use crate::formats::reader::Pass;
use crate::memory::zeroed;

/// A non-zero of a sparse tile. They are ordered by row, then by column.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub(crate) struct Entry<T> {
    /// Counted from the band's first.
    pub(crate) row: u16,
    pub(crate) column: u32,
    pub(crate) value: T,
}

/// The type in which a file stores the values that are not rounded.
pub(crate) trait Float: Copy + Into<f64> + FromBytes + IntoBytes + Immutable {
    fn from_f64(value: f64) -> Self;

    /// Hands on neighbouring values.
    fn give(values: &[Self], first: usize, pass: &mut Pass);

    fn is_usable(self) -> bool {
        (self.into() as f32).is_finite()
    }
}

impl Float for f32 {
    fn from_f64(value: f64) -> f32 {
        value as f32
    }

    fn give(values: &[f32], first: usize, pass: &mut Pass) {
        pass.run(first, values);
    }
}

impl Float for f64 {
    fn from_f64(value: f64) -> f64 {
        value
    }

    fn give(values: &[f64], first: usize, pass: &mut Pass) {
        pass.run_f64(first, values);
    }
}

/// The bytes of one row of a tile of codes.
pub(crate) fn row_bytes(columns: usize, bits: Bits) -> usize {
    columns.div_ceil(8) * bits.get()
}

/// Appends a row of codes, every eight of them as one little-endian number of `bits` bytes.
pub(crate) fn pack(codes: &[u8], bits: Bits, tile: &mut Vec<u8>) {
    for eight in codes.chunks(8) {
        let number = eight
            .iter()
            .rfold(0, |number, &code| number << bits.get() | u64::from(code));
        tile.extend_from_slice(&number.to_le_bytes()[..bits.get()]);
    }
}

/// The reverse of [`pack`]. It gives a multiple of eight codes.
pub(crate) fn unpack(row: &[u8], bits: Bits, codes: &mut [u8]) {
    for (bytes, codes) in row.chunks(bits.get()).zip(codes.as_chunks_mut::<8>().0) {
        let number = bytes
            .iter()
            .rfold(0, |number, &byte| number << 8 | u64::from(byte));
        *codes = std::array::from_fn(|place| (number >> (place * bits.get())) as u8 & bits.top());
    }
}

/// What follows a tile. It also shows a tile that is intact, but of another place or file.
pub(crate) fn checksum(tile: &[u8], fingerprint: u64, offset: u64) -> [u8; 8] {
    XxHash3_64::oneshot_with_seed(fingerprint ^ offset, tile).to_le_bytes()
}

/// One panel of one band, at one precision.
pub(crate) struct Tile<'a> {
    pub(crate) columns: Range<usize>,
    pub(crate) bytes: &'a [u8],
}

/// An open converted file.
pub(crate) struct Tiles {
    file: File,
    opened: Metadata,
    pub(crate) index: Index,
}

impl Tiles {
    pub(crate) fn open(file: File) -> Result<Tiles, Fault> {
        let opened = file.metadata()?;
        let index = Index::read(&file, opened.len())?;
        refuse_read_ahead(&file);
        Ok(Tiles {
            index,
            file,
            opened,
        })
    }

    /// Gives `visit` each band's rows, and its checked tiles that have any of `columns`. Nothing
    /// else is read, and only one band at a time.
    pub(crate) fn for_each_band(
        &self,
        bits: Bits,
        columns: &Range<usize>,
        mut visit: impl FnMut(Range<usize>, &[Tile]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let (index, layout) = (&self.index, &self.index.layout);
        let first = layout
            .panels
            .partition_point(|&edge| edge <= columns.start as u64)
            - 1;
        let end = layout
            .panels
            .partition_point(|&edge| edge < columns.end as u64);
        let end = if columns.is_empty() { first } else { end };
        let section = if bits == Bits::FULL { 0 } else { bits.get() };
        let mut buffer = Vec::new();
        for (band, rows) in layout.bands.windows(2).enumerate() {
            let rows = rows[0] as usize..rows[1] as usize;
            let tile = (band * index.sections() + section) * (layout.panels.len() - 1);
            let offsets = &layout.tiles[tile..][first..=end];
            let all = self.read(offsets[0]..offsets[end - first], &mut buffer)?;
            let tiles = offsets.windows(2).zip(layout.panels[first..].windows(2));
            let tiles = tiles.map(|(span, edges)| {
                let stored = &all[(span[0] - offsets[0]) as usize..(span[1] - offsets[0]) as usize];
                let columns = edges[0] as usize..edges[1] as usize;
                let length = rows.len()
                    * match bits {
                        Bits::FULL => columns.len() * if index.has_f64() { 8 } else { 4 },
                        _ => row_bytes(columns.len(), bits),
                    };
                let bytes = self.check(stored, span[0], index.is_dense().then_some(length))?;
                Ok(Tile { columns, bytes })
            });
            let tiles = tiles.collect::<Result<Vec<_>, Fault>>()?;
            visit(rows, &tiles)?;
        }
        self.check_unchanged()
    }

    fn read<'a>(&self, span: Range<u64>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        let length = (span.end - span.start) as usize;
        if buffer.len() < length {
            buffer.clear();
            buffer.shrink_to_fit();
            let too_large = || Fault::OutOfMemory(format!("a band of {length} bytes"));
            *buffer = zeroed(length).ok_or_else(too_large)?;
        }
        let read = self.file.read_exact_at(&mut buffer[..length], span.start);
        self.check_unchanged()?;
        read?;
        Ok(&buffer[..length])
    }

    /// Takes the checksum off a tile.
    fn check<'a>(
        &self,
        stored: &'a [u8],
        offset: u64,
        length: Option<usize>,
    ) -> Result<&'a [u8], Fault> {
        let fingerprint = self.index.survey.fingerprint();
        match stored.split_last_chunk() {
            Some((bytes, &sum))
                if sum == checksum(bytes, fingerprint, offset)
                    && length.is_none_or(|length| length == bytes.len()) =>
            {
                Ok(bytes)
            }
            _ => Err(damaged(format_args!("the tile at byte {offset}"))),
        }
    }

    fn check_unchanged(&self) -> Result<(), Fault> {
        let stamp = |status: &Metadata| (status.len(), status.mtime(), status.mtime_nsec());
        match stamp(&self.file.metadata()?) == stamp(&self.opened) {
            true => Ok(()),
            false => Err(Fault::Changed),
        }
    }
}

/// What follows one worker's stretch of the file belongs to the others.
#[cfg(target_os = "linux")]
fn refuse_read_ahead(file: &File) {
    use std::os::fd::AsRawFd;
    // Telling the format has read ahead already, and left a mark there that would start it again.
    for (length, advice) in [
        (0, libc::POSIX_FADV_RANDOM),
        (1 << 20, libc::POSIX_FADV_DONTNEED),
    ] {
        // SAFETY: the file is open, and this is only advice.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, length, advice) };
    }
}

#[cfg(not(target_os = "linux"))]
fn refuse_read_ahead(_: &File) {}
