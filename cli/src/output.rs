//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;
pub(crate) use wiresum_switch::console::print_error;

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
