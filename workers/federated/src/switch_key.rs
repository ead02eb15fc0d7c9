//! A key for the coordinator's own switch, which it hands to the clients that it admits.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::Error;
use crate::bytes::Hex;

/// It is a file, as switches and ranks take their keys, but only in this process's memory.
pub struct SwitchKey {
    pub(crate) secret: Hex<32>,
    file: File,
}

impl SwitchKey {
    pub fn generate() -> Result<SwitchKey, Error> {
        SwitchKey::hold(Hex::random())
    }

    pub(crate) fn hold(secret: Hex<32>) -> Result<SwitchKey, Error> {
        let made = || {
            let mut file = File::from(memfd_create("switch-key", MemfdFlags::CLOEXEC)?);
            write!(file, "{secret}").map(|()| file)
        };
        let file =
            made().map_err(|error| Error::run(format!("cannot hold the switch's key: {error}")))?;
        Ok(SwitchKey { secret, file })
    }

    /// It names the key while this lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }
}
