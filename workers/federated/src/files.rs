//! The small files that a party reads, and the places to which it writes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use wiresum_data::Destination;

use crate::Error;

/// Checks that an optional output can be written, before any work is spent on it.
pub(crate) fn destination(
    path: &Option<PathBuf>,
    what: &'static str,
) -> Result<Option<Destination>, Error> {
    let checked = path.as_ref().map(|path| Destination::check(path, what));
    checked.transpose().map_err(Error::usage)
}

/// Parses the first `limit` bytes of a file. The error names the file.
pub(crate) fn read<T>(
    path: &Path,
    limit: u64,
    parse: impl FnOnce(&[u8]) -> Result<T, String>,
) -> Result<T, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    let parsed = read
        .map_err(|error| error.to_string())
        .and_then(|_| parse(&bytes));
    parsed.map_err(|problem| Error::usage(format!("{}: {problem}", path.display())))
}
