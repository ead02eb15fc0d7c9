//! Reading sysfs and procfs, where a file that is missing is no error.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// It has a folder for each, named by its address.
pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";

pub fn value<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

/// Empty if it cannot be read.
pub fn text(folder: &Path, file: &str) -> String {
    value(folder.join(file)).unwrap_or_default()
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

pub fn name_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// The name of what a symbolic link points at.
pub fn link(folder: &Path, name: &str) -> Option<String> {
    Some(name_of(&fs::read_link(folder.join(name)).ok()?))
}
