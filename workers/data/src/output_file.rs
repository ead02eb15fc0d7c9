//! Replacing a file in one step, so that a crash leaves the old file or the new one.
//!
//! The draft has a fixed name beside the file, and its writer holds a lock on it. So killed runs
//! leave one draft at most, which the next run removes, and live runs do not mix their bytes.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_64;

/// A place that a file can be written to.
#[derive(Debug)]
pub struct Destination {
    /// What the file holds, for messages.
    what: &'static str,
    given: PathBuf,
    /// With links followed, so that a link to the file stays one.
    path: PathBuf,
    /// It is a pipe or a device such as `/dev/null`, which must not be replaced by a file.
    is_stream: bool,
}

impl Destination {
    /// Tries the place, and leaves nothing there. The error is a whole message.
    pub fn check(given: &Path, what: &'static str) -> Result<Destination, String> {
        Destination::find(given, what).map_err(|error| problem(what, given, &error))
    }

    /// The same, with only the cause as the error.
    pub(crate) fn find(given: &Path, what: &'static str) -> io::Result<Destination> {
        let status = fs::metadata(given);
        let mut destination = Destination {
            what,
            given: given.to_owned(),
            path: given.to_owned(),
            is_stream: status.as_ref().is_ok_and(|status| !status.is_file()),
        };
        let names_a_folder = given.as_os_str().as_encoded_bytes().ends_with(b"/");
        let tried = match status {
            _ if names_a_folder || given.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ if destination.is_stream => Ok(()),
            _ => resolve(given).and_then(|path| {
                destination.path = path;
                destination.begin().map(drop)
            }),
        };
        tried.map(|()| destination)
    }

    /// Whether writing here would replace `other`, which need not exist yet.
    pub fn is(&self, other: &Path) -> bool {
        resolve(other).is_ok_and(|other| other == self.path)
    }

    /// Whether it is a pipe or a device, which is written to directly.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// The message for a failure to write here.
    pub fn problem(&self, error: &io::Error) -> String {
        problem(self.what, &self.given, error)
    }

    /// Starts a new file. It waits for any other process that is writing one for this place.
    pub fn begin(&self) -> io::Result<AtomicFile<'_>> {
        let (file, temporary) = match self.is_stream {
            true => (File::create(&self.path)?, None),
            false => {
                let temporary = self.temporary();
                (claim(&temporary)?, Some(temporary))
            }
        };
        Ok(AtomicFile {
            file,
            temporary,
            path: &self.path,
        })
    }

    /// A digest stands for the file's name, which may be as long as a name can be.
    fn temporary(&self) -> PathBuf {
        let name = self
            .path
            .file_name()
            .map(OsString::from)
            .unwrap_or_default();
        let digest = XxHash3_64::oneshot(name.as_encoded_bytes());
        self.path.with_file_name(format!(".wiresum-{digest:016x}"))
    }
}

fn problem(what: &str, path: &Path, error: &io::Error) -> String {
    format!("cannot write the {what} to {}: {error}", path.display())
}

/// The path without links, of a file that exists or whose folder does.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|error| {
        let name = path.file_name().ok_or(error)?;
        match fs::canonicalize(path.with_file_name(".")) {
            Ok(folder) => Ok(folder.join(name)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::other("its folder does not exist"))
            }
            Err(error) => Err(error),
        }
    })
}

/// Creates the file anew and locks it. One that is there is removed once nobody holds it.
fn claim(path: &Path) -> io::Result<File> {
    loop {
        let mut options = File::options();
        options
            .write(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        let (file, is_new) = match options.clone().create_new(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                match options.open(path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    old => (old.map_err(|error| in_the_way(path, &error))?, false),
                }
            }
            new => (new?, true),
        };
        // Some network file systems have no locks. A lone writer needs none.
        let _ = file.lock();
        let inode = file.metadata()?.ino();
        // While this waited, the holder may have renamed or removed it.
        if fs::symlink_metadata(path).is_ok_and(|named| named.ino() == inode) {
            if is_new {
                return Ok(file);
            }
            fs::remove_file(path).map_err(|error| in_the_way(path, &error))?;
        }
    }
}

fn in_the_way(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("{} is in the way: {error}", path.display()))
}

/// A file being written. Dropping it leaves the destination as it was.
#[derive(Debug)]
pub struct AtomicFile<'a> {
    file: File,
    temporary: Option<PathBuf>,
    path: &'a Path,
}

impl AtomicFile<'_> {
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// Appends bytes.
    pub fn write(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.file.write_all(bytes)?;
        Ok(self)
    }

    /// Puts the complete file in place in one step, with the permissions of the one it replaces.
    pub fn publish(mut self) -> io::Result<()> {
        let Some(temporary) = &self.temporary else {
            return Ok(());
        };
        if let Ok(old) = fs::metadata(self.path) {
            self.file.set_permissions(old.permissions())?;
        }
        self.file.sync_all()?;
        fs::rename(temporary, self.path)?;
        self.temporary = None;
        // This makes the new name last through a power cut. Not every folder can be opened or
        // synced, and then the worst case is the old file.
        let _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Drop for AtomicFile<'_> {
    fn drop(&mut self) {
        if let Some(temporary) = &self.temporary {
            let _ = fs::remove_file(temporary);
        }
    }
}
