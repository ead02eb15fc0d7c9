//! What a baseline's processes print, kept for the message if they fail.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use wiresum_bench_common::files::FileError;

const HEAD_LINES: usize = 25;
const TAIL_LINES: usize = 15;

pub(crate) struct Log(PathBuf, File);

impl Log {
    pub(crate) fn create(folder: &Path) -> Result<Log, FileError> {
        let path = folder.join("log");
        let file = File::create(&path).map_err(FileError::at(&path))?;
        Ok(Log(path, file))
    }

    pub(crate) fn stdio(&self) -> Stdio {
        self.1.try_clone().map_or(Stdio::inherit(), Stdio::from)
    }

    pub(crate) fn head(&self) -> String {
        head(&fs::read(&self.0).unwrap_or_default())
    }

    /// The end, which is where a traceback has its cause.
    pub(crate) fn tail(&self) -> String {
        let bytes = fs::read(&self.0).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let lines = Vec::from_iter(text.lines());
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

/// The start of a program's output, which is where Open MPI's tools give the cause.
pub(crate) fn head(output: &[u8]) -> String {
    Vec::from_iter(String::from_utf8_lossy(output).lines().take(HEAD_LINES)).join("\n")
}
