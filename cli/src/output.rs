//! Results go to standard output, and everything else to standard error.

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::thread;

use serde::Serialize;
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{LevelFilter, dynamic_filter_fn};
use tracing_subscriber::prelude::*;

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
    // A lab's user needs no news of the one job on its switch.
    let is_news = move |event: &Metadata<'_>| {
        let in_lab = thread::current().name() == Some(wiresum_dataplane::SWITCH_THREAD);
        !(in_lab && *event.level() == Level::INFO && level == LevelFilter::INFO)
    };
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .with_max_level(level)
        .with_target(false)
        .without_time()
        .finish()
        .with(dynamic_filter_fn(move |event, _| is_news(event)))
        .init();
    Ok(())
}
