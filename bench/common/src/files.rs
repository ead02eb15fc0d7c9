//! The files through which a launcher speaks with its ranks and baselines. They last for one command.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}; TMPDIR sets the folder for such files", path.display())]
pub struct FileError {
    path: PathBuf,
    source: io::Error,
}

impl FileError {
    /// For `map_err`.
    pub fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> FileError {
        |source| FileError {
            path: path.to_owned(),
            source: source.into(),
        }
    }
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<(), FileError> {
    fs::write(path, content).map_err(FileError::at(path))
}

pub fn write_with(
    path: &Path,
    content: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), FileError> {
    let file = File::create(path).map_err(FileError::at(path))?;
    let mut file = BufWriter::with_capacity(1 << 20, file);
    let written = content(&mut file).and_then(|()| file.flush());
    written.map_err(FileError::at(path))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<(), FileError> {
    write_with(path, |file| Ok(serde_json::to_writer(file, value)?))
}

pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    fs::read(path).map_err(FileError::at(path))
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    serde_json::from_slice(&read(path)?).map_err(FileError::at(path))
}

/// Also removes the file, so that it cannot pass for a later run's.
pub fn take(path: &Path) -> Result<Vec<u8>, FileError> {
    let bytes = read(path)?;
    fs::remove_file(path).map_err(FileError::at(path))?;
    Ok(bytes)
}

pub fn take_json<T: DeserializeOwned>(path: &Path) -> Result<T, FileError> {
    serde_json::from_slice(&take(path)?).map_err(FileError::at(path))
}
