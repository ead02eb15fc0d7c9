//! Rank 0's checkpoint file: where it is, and whether it may be resumed from or replaced.

use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use wiresum_data::Destination;

use super::file;
use crate::Error;

/// Where and how often a run saves its state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The file.
    pub path: PathBuf,
    /// Whether to go on from the file, if it exists. Otherwise, as by default, it must not exist.
    pub resume: bool,
    /// The epochs from one save to the next. `None` keeps saving to a small share of the time.
    pub every: Option<NonZeroUsize>,
}

impl Checkpoint {
    /// For a run that starts afresh.
    pub fn new(path: impl Into<PathBuf>) -> Checkpoint {
        Checkpoint {
            path: path.into(),
            resume: false,
            every: None,
        }
    }
}

/// Rank 0's checkpoint file, found fit for use.
#[derive(Debug)]
pub(crate) struct CheckpointStore {
    pub(super) wanted: Checkpoint,
    pub(super) destination: Destination,
    /// The checkpoint to resume from, whose checksum is right.
    pub(super) earlier: Option<File>,
    /// The run writes its model over the one that it started from.
    pub(super) replaces_init: bool,
}

impl CheckpointStore {
    pub(crate) fn open<'a>(
        wanted: &Checkpoint,
        mut inputs: impl Iterator<Item = &'a PathBuf>,
        output: Option<&Path>,
        replaces_init: bool,
        note: &mut dyn FnMut(String),
    ) -> Result<CheckpointStore, Error> {
        let path = &wanted.path;
        let refuse = |problem: &str| Err(Error::in_file(path, problem));
        if cfg!(target_endian = "big") {
            return refuse("checkpoints need a little-endian machine");
        }
        let destination = Destination::check(path, "checkpoint").map_err(Error::usage)?;
        if destination.is_stream() {
            return refuse("--checkpoint needs a regular file, not a pipe or a device");
        }
        if inputs.any(|input| destination.is(input)) {
            return refuse("--checkpoint would replace this input file");
        }
        if output.is_some_and(|output| destination.is(output)) {
            return refuse("--checkpoint and --output name the same file");
        }
        let earlier = match File::open(path) {
            Ok(file) => check_earlier(file, wanted)?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(Error::in_file(path, error));
            }
            Err(_) => None,
        };
        if wanted.resume && earlier.is_none() {
            note(format!(
                "there is no checkpoint {} yet, so training starts afresh",
                path.display()
            ));
        }
        if replaces_init && earlier.is_some() {
            note("--init is also the --output, so only the checkpoint's weights count".into());
        }
        Ok(CheckpointStore {
            wanted: wanted.clone(),
            destination,
            earlier,
            replaces_init,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.wanted.path
    }
}

/// Returns the file if it is to be resumed from, and refuses to destroy it otherwise.
fn check_earlier(file: File, wanted: &Checkpoint) -> Result<Option<File>, Error> {
    let refuse = |problem: &dyn std::fmt::Display| Err(Error::in_file(&wanted.path, problem));
    if wanted.resume {
        return match file::verify(&file) {
            Ok(()) => Ok(Some(file)),
            Err(problem) => refuse(&problem),
        };
    }
    match file.metadata() {
        // Such as `mktemp` makes.
        Ok(status) if status.len() == 0 => Ok(None),
        _ if file::has_magic(&file) => refuse(
            &"this is the checkpoint of an earlier run; \
              add --resume to go on from it, or remove it to start afresh",
        ),
        _ => refuse(&"--checkpoint would replace this file, which is not a checkpoint"),
    }
}
