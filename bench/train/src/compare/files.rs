//! The files through which the launcher speaks with ranks and peers. They last for one command.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Error;

pub(crate) fn write(
    path: &Path,
    content: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), Error> {
    let written = File::create(path).and_then(|file| {
        let mut file = BufWriter::with_capacity(1 << 20, file);
        content(&mut file)?;
        file.flush()
    });
    written.map_err(Error::file(path))
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    write(path, |file| Ok(serde_json::to_writer(file, value)?))
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let value = fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    value.map_err(Error::file(path))
}

/// Also removes the file, so that it cannot pass for a later run's.
pub(crate) fn take_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let value = read_json(path)?;
    fs::remove_file(path).map_err(Error::file(path))?;
    Ok(value)
}
