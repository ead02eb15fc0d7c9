//! Cleaning up after a launcher that was killed outright.
//!
//! A watchdog is a shell that reads a pipe from us. The pipe closes when we die, of whatever cause,
//! and the shell then does its one task. In an orderly end we do that task ourselves.

use std::ffi::OsStr;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::Error;

#[derive(Debug)]
pub(crate) struct Watchdog(Child);

impl Watchdog {
    /// A watchdog that kills the process groups it was told to [`watch`](Watchdog::watch).
    pub(crate) fn of_groups() -> Result<Watchdog, Error> {
        let script = r#"while read -r id; do set -- "$@" "-$id"; done; kill -s KILL -- "$@""#;
        Watchdog::start(script, &[])
    }

    pub(crate) fn watch(&mut self, group: u32) -> io::Result<()> {
        let mut pipe = self.0.stdin.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        // One write, so that the watchdog never reads half a number.
        pipe.write_all(format!("{group}\n").as_bytes())
    }

    fn start(script: &str, arguments: &[&OsStr]) -> Result<Watchdog, Error> {
        Command::new("/bin/sh")
            .args(["-c", script, "lab-watchdog"])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Watchdog)
            .map_err(Error::io("start /bin/sh"))
    }

    pub(crate) fn stop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A temporary folder that no other user can enter. It goes when it is dropped, or when this process is killed.
#[derive(Debug)]
pub struct Scratch {
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Scratch {
    pub fn new() -> Result<Scratch, Error> {
        let folder = tempfile::Builder::new()
            .prefix("wiresum-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        let folder = folder.map_err(Error::io("make a temporary folder (set TMPDIR)"))?;
        // The pause lets the processes that write there die first.
        let script = r#"read -r _; sleep 1; rm -rf -- "$1""#;
        let _watchdog = Watchdog::start(script, &[folder.path().as_os_str()])?;
        Ok(Scratch { folder, _watchdog })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}
