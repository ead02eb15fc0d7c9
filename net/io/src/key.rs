//! Finding, reading and making a key file. Each error is a sentence for the user.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use wiresum_protocol::Key;

use crate::random_bytes;

const MAX_LEN: usize = 4096;

/// The file that the option names, or else `WIRESUM_KEY_FILE`.
///
/// An empty variable most often comes from a script's own unset one, so it does not mean "no key".
pub fn key_file_or_variable(option: Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    match (option, env::var_os("WIRESUM_KEY_FILE")) {
        (None, Some(variable)) if variable.is_empty() => {
            Err("WIRESUM_KEY_FILE is empty; name a key file in it, or unset it".to_owned())
        }
        (option, variable) => Ok(option.or(variable.map(PathBuf::from))),
    }
}

pub fn read_key(path: &Path) -> Result<Key, String> {
    if path.as_os_str().is_empty() {
        return Err("the key file's name is empty; name a file, or leave it out".to_owned());
    }
    let (mut secret, shown) = (Vec::new(), path.display());
    let read =
        File::open(path).and_then(|file| file.take(MAX_LEN as u64 + 1).read_to_end(&mut secret));
    read.map_err(|error| format!("cannot read the key file {shown}: {error}"))?;
    let key = Key::new(&secret).filter(|_| secret.len() <= MAX_LEN);
    key.ok_or_else(|| {
        format!(
            "the key file {shown} must hold {} to {MAX_LEN} bytes; remove it, and `wiresum keygen` makes a new one",
            Key::MIN_LEN
        )
    })
}

/// Writes a random key that only this user can read, whole or not at all. Returns false if `path`
/// holds a key already, which stays.
pub fn make_key(path: &Path) -> Result<bool, String> {
    match write_new_key(path) {
        Ok(()) => Ok(true),
        Err(_) if path.symlink_metadata().is_ok() => read_key(path).map(|_| false),
        Err(error) => Err(format!(
            "cannot write the key file {}: {}",
            path.display(),
            error.kind()
        )),
    }
}

fn write_new_key(path: &Path) -> io::Result<()> {
    let secret = String::from_iter(random_bytes::<32>()?.map(|byte| format!("{byte:02x}")));
    let temporary = path.with_file_name(format!(".key{:x}", u64::from_ne_bytes(random_bytes()?)));
    let mut options = File::options();
    let mut file = (options.write(true).create_new(true).mode(0o600)).open(&temporary)?;
    let written = writeln!(file, "{secret}").and_then(|()| file.sync_all());
    // Neither call replaces a file. NFS has only the second, and FAT only the first.
    let published = written.and_then(|()| {
        renameat_with(CWD, &temporary, CWD, path, RenameFlags::NOREPLACE)
            .or_else(|_| fs::hard_link(&temporary, path))
    });
    let _ = fs::remove_file(&temporary);
    published
}
