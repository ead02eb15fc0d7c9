//! Writing a ledger. A line goes into the checkpoint before it goes into the file, so that one
//! that a crash cut short can be completed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::{SignedRecord, line_digest, seal};
use crate::bytes::{Digest, json};
use crate::error::ensure_usage;
use crate::{Error, Identity};

/// The latest line, and where it belongs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LedgerTail {
    offset: u64,
    line: String,
}

impl LedgerTail {
    pub(crate) fn header(entry: &[u8], coordinator: &Identity) -> LedgerTail {
        LedgerTail::default().followed_by(entry, coordinator)
    }

    pub(crate) fn next(&self, signed: &SignedRecord, coordinator: &Identity) -> LedgerTail {
        self.followed_by(&json(signed), coordinator)
    }

    fn followed_by(&self, entry: &[u8], coordinator: &Identity) -> LedgerTail {
        LedgerTail {
            offset: self.offset + self.line.len() as u64,
            line: String::from_utf8_lossy(&seal(entry, coordinator)).into_owned(),
        }
    }

    pub(crate) fn digest(&self) -> Digest {
        line_digest(self.line.as_bytes())
    }
}

pub(crate) struct LedgerWriter {
    path: PathBuf,
    file: File,
}

impl LedgerWriter {
    /// Opens a ledger for this process alone. Unless a run is resumed, it must hold nothing.
    pub(crate) fn open(path: &Path, resumed: bool) -> Result<LedgerWriter, Error> {
        let shown = path.display();
        let problem = |error| Error::usage(format!("cannot write the ledger {shown}: {error}"));
        let mut options = File::options();
        let opened = options.read(true).append(true).create(true).open(path);
        let file = opened.map_err(problem)?;
        let status = file.metadata().map_err(problem)?;
        ensure_usage!(status.is_file(), "the ledger {shown} must be a plain file");
        ensure_usage!(
            file.try_lock().is_ok(),
            "another coordinator is writing the ledger {shown}"
        );
        ensure_usage!(
            resumed || status.len() == 0,
            "the ledger {shown} holds another run; name a new file, or go on with that run with \
             its --checkpoint and --resume"
        );
        let path = path.to_owned();
        Ok(LedgerWriter { path, file })
    }

    /// Writes as much of the latest line as the file lacks.
    pub(crate) fn write(&mut self, tail: &LedgerTail) -> Result<(), Error> {
        let (shown, line, file) = (self.path.display(), tail.line.as_bytes(), &mut self.file);
        let problem =
            |error: io::Error| Error::run(format!("cannot write the ledger {shown}: {error}"));
        let (length, mut there) = (file.metadata().map_err(problem)?.len(), Vec::new());
        let start = SeekFrom::Start(tail.offset.min(length));
        file.seek(start).map_err(problem)?;
        let mut rest = file.take(line.len() as u64 + 1);
        rest.read_to_end(&mut there).map_err(problem)?;
        ensure_usage!(
            length >= tail.offset && line.starts_with(&there),
            "the ledger {shown} does not end where the checkpoint does; give the two files of one run"
        );
        file.write_all(&line[there.len()..]).map_err(problem)?;
        file.sync_data().map_err(problem)
    }
}
