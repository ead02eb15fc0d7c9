//! Runs the programs that configure a namespace.

use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::Error;

#[derive(Clone, Copy)]
pub(super) struct Tool {
    program: &'static str,
    package: &'static str,
}

pub(super) const IP: Tool = Tool::new("ip", "iproute2");
pub(super) const BRIDGE: Tool = Tool::new("bridge", "iproute2");
pub(super) const RDMA: Tool = Tool::new("rdma", "iproute2");
pub(super) const TC: Tool = Tool::new("tc", "iproute2");
pub(super) const NFT: Tool = Tool::new("nft", "nftables");
pub(super) const ETHTOOL: Tool = Tool::new("ethtool", "ethtool");

impl Tool {
    const fn new(program: &'static str, package: &'static str) -> Tool {
        Tool { program, package }
    }

    /// Runs in the calling thread's namespace, and returns what the program printed.
    pub(super) fn run(self, arguments: &[&str], input: &str) -> Result<String, Error> {
        let mut child = Command::new(self.find()?)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .map_err(|error| self.failed(error.to_string()))?;
        if let Some(mut stdin) = child.stdin.take() {
            // A program that stops reading has failed, and says why below.
            let _ = stdin.write_all(input.as_bytes());
        }
        let output = child.wait_with_output();
        let output = output.map_err(|error| self.failed(error.to_string()))?;
        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            let stderr: Vec<_> = stderr.lines().take(3).collect();
            return Err(self.failed(format!("{} ({})", stderr.join("; "), output.status)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Feeds all of `lines` to one run of the program, if there are any.
    pub(super) fn batch(self, arguments: &[&str], lines: &[String]) -> Result<(), Error> {
        if !lines.is_empty() {
            self.run(arguments, &(lines.join("\n") + "\n"))?;
        }
        Ok(())
    }

    pub(super) fn failed(self, message: String) -> Error {
        let program = self.program;
        Error::Tool { program, message }
    }

    /// `su` and cron leave the `sbin` folders off the `PATH`.
    fn find(self) -> Result<PathBuf, Error> {
        let Tool { program, package } = self;
        let path = env::var_os("PATH").unwrap_or_default();
        let system = ["/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"];
        env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .chain(system.map(PathBuf::from))
            .map(|folder| folder.join(program))
            .find(|file| file.is_file())
            .ok_or(Error::MissingTool { program, package })
    }
}
