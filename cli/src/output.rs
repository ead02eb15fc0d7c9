//! Results go to standard output, and everything else to standard error.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::failure::Failure;

/// Prints a result. A reader that has gone, as `head` does, is no failure.
pub(crate) fn print(result: impl Display) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match write!(stdout, "{result}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Failure::run(format!(
            "could not write to standard output: {error}"
        ))),
        _ => Ok(()),
    }
}

/// Prints a result as one line of JSON.
pub(crate) fn print_json(result: &impl Serialize) -> Result<(), Failure> {
    print(serde_json::to_string(result).map_err(Failure::run)? + "\n")
}

/// In one write, so that the lines of several ranks do not mix.
pub(crate) fn print_error(message: impl Display) {
    let _ = io::stderr().write_all(format!("error: {message}\n").as_bytes());
}

pub(crate) fn start_logging() -> Result<(), Failure> {
    let level = match env::var("WIRESUM_LOG").unwrap_or_default().as_str() {
        "" => LevelFilter::INFO,
        name => name.parse().map_err(|_| {
            Failure::usage(format!(
                "WIRESUM_LOG is {name:?}: use off, error, warn, info, debug or trace"
            ))
        })?,
    };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .init();
    Ok(())
}
