//! The file formats. A new one is a module with an `open` function, and a line in [`FORMATS`].

mod array;
pub(crate) mod converted;
mod csv;
mod element;
mod idx;
mod libsvm;
mod npy;
mod reader;

use niffler::Format;

pub(crate) use self::reader::{OpenRequest, Pass, Reader};

use crate::error::{Fault, refuse};
use crate::input;

pub use self::csv::fold as fold_name;

/// Gives a reader if the file, which starts with these bytes, is of this format.
type Open = fn(&[u8], &mut OpenRequest) -> Result<Option<Box<dyn Reader>>, Fault>;

/// Tried in order. CSV has no mark of its own, and takes all text that is left.
const FORMATS: &[Open] = &[open_array, converted::open, libsvm::open, csv::open];

/// Files that users bring and we do not read: their first bytes, what they are, what to do.
const FOREIGN: &[(&[u8], &str, &str)] = &[
    (
        b"PK\x03\x04",
        "a zip archive, .npz file or workbook",
        "unzip it, or save it as CSV",
    ),
    (b"PAR1\x15", "Parquet", "save it as CSV or .npy"),
    (b"\x89HDF", "HDF5", "save it as .npy"),
    (
        b"version https://git-lfs",
        "only a Git LFS pointer",
        "run git lfs pull",
    ),
];

pub(crate) fn open(request: &mut OpenRequest) -> Result<Box<dyn Reader>, Fault> {
    let head = input::head(request.input.bytes())?;
    if head.is_empty() {
        refuse!("the file is empty");
    }
    refuse_foreign(&head)?;
    for open in FORMATS {
        if let Some(reader) = open(&head, request)? {
            return Ok(reader);
        }
    }
    refuse!("this is not IDX or .npy data, and its NUL bytes rule out LIBSVM and CSV text")
}

fn open_array(head: &[u8], request: &mut OpenRequest) -> Result<Option<Box<dyn Reader>>, Fault> {
    array(head)?
        .map(|array| array.into_reader(request))
        .transpose()
}

/// The header of a file that holds one array.
pub(crate) fn array(head: &[u8]) -> Result<Option<array::Array>, Fault> {
    refuse_foreign(head)?;
    npy::header(head)?.map_or_else(|| idx::header(head), |array| Ok(Some(array)))
}

fn refuse_foreign(head: &[u8]) -> Result<(), Fault> {
    match input::compression_of(head) {
        Format::Gzip => refuse!("the file is gzipped twice; unpack it with gunzip"),
        Format::Bzip => refuse!("the file is compressed by bzip2; unpack it with bunzip2"),
        Format::Lzma => refuse!("the file is compressed by xz; unpack it with unxz"),
        Format::Zstd => refuse!("the file is compressed by zstd; unpack it with unzstd"),
        Format::No => {}
    }
    match FOREIGN.iter().find(|(magic, ..)| head.starts_with(magic)) {
        Some((_, what, fix)) => refuse!("the file is {what}; {fix}"),
        None => Ok(()),
    }
}
