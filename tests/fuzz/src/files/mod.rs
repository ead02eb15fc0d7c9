//! Files: data, models, checkpoints and benchmark results.

mod checkpoint;
mod converted;
mod data;
mod model;
mod report;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

pub use checkpoint::CHECKPOINT;
pub use converted::CONVERTED;
pub use data::{ARRAY, CSV, LIBSVM};
pub use model::MODEL;
pub use report::REPORT;

thread_local! {
    static FOLDER: TempDir = tempfile::tempdir().unwrap();
}

pub fn path(name: &str) -> PathBuf {
    FOLDER.with(|folder| folder.path().join(name))
}

pub fn write(name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = path(name);
    fs::write(&path, content).unwrap();
    path
}

/// The value, or `None` after an error that is fit to be shown.
#[track_caller]
pub fn taken<T>(result: Result<T, impl ToString>) -> Option<T> {
    if let Err(error) = &result {
        crate::assert_printable(error.to_string());
    }
    result.ok()
}

const TABLE: &str = "a,b,kind,label\n0,-1.5,1,cat\n0.3,2,0,dog\n1,0,4,cat\n2,1,-1,emu\n";
const DENSE: &str = "1 1:0.25 2:-0.75\n0 1:-0.5 2:1.5\n1 1:2\n0 1:0.5 2:1\n1 2:-1\n";
const SPARSE: &str = "1 2:0.5 70:-3\n0\n1 2:0.75 7:1\n0 2:2\n";
