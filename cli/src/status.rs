//! `wiresum status`: what a running switch is doing.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wiresum_collective::parse_timeout;
use wiresum_dataplane::status::{Error, Reader, Report};

use crate::failure::Failure;
use crate::output;
use crate::placement::key_file_or_variable;

const EXAMPLES: &str = "\
Examples:
  wiresum status --switch 10.0.0.1:9471
  wiresum status --switch 10.0.0.1:9471 --key-file team.key --watch
  wiresum status --switch 10.0.0.1:9471 --json | jq .drops";

const INTERVAL: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Status {
    /// The switch's address
    #[arg(
        long,
        value_name = "HOST:PORT",
        env = "WIRESUM_SWITCH",
        hide_env_values = true
    )]
    switch: String,
    /// The switch's key, if it has one [env: WIRESUM_KEY_FILE]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// How long the switch may be silent
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout, default_value = "2")]
    timeout: Duration,
    /// Print one JSON object; with --watch, one a line
    #[arg(long)]
    json: bool,
    /// Ask every second until interrupted, through restarts of the switch too
    #[arg(long)]
    watch: bool,
}

impl Status {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let failure = |error: Error| Failure::new(error.is_usage(), error);
        let key_file = key_file_or_variable(&self.key_file)?;
        let mut reader =
            Reader::new(&self.switch, key_file.as_deref(), self.timeout).map_err(failure)?;
        self.show(&reader.report().map_err(failure)?)?;
        while self.watch && is_read_after_a_pause() {
            match reader.report() {
                Ok(report) => self.show(&report)?,
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(())
    }

    fn show(&self, report: &Report) -> Result<(), Failure> {
        match (self.json, self.watch) {
            (true, _) => output::print_json(report),
            (false, false) => output::print(report),
            (false, true) if io::stdout().is_terminal() => {
                output::print(format!("{CLEAR_SCREEN}{report}"))
            }
            (false, true) => output::print(format!("{report}\n")),
        }
    }
}

/// Waits for the next reading. False as soon as standard output has no reader, as after `head`.
fn is_read_after_a_pause() -> bool {
    let stdout = io::stdout();
    let mut errors_only = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut errors_only, Some(&INTERVAL)) != Ok(1)
}
