//! What both programs write to standard error, and their exit statuses.

use std::fmt::{Debug, Display};
use std::io::{self, Write};
use std::process::ExitCode;
use std::{env, thread};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

/// 2 for wrong arguments or unreadable input, and 1 for a run that failed.
pub fn exit_code(is_usage: bool) -> ExitCode {
    ExitCode::from(if is_usage { 2 } else { 1 })
}

pub fn print_error(message: impl Display) {
    print_line(format!("error: {message}"));
}

/// In one write, so that the lines of several ranks do not mix.
fn print_line(line: String) {
    let _ = io::stderr().write_all((line + "\n").as_bytes());
}

/// Logs at the level of `WIRESUM_LOG`. At the default level, `quiet_thread` logs only warnings
/// and errors.
pub fn start_logging(quiet_thread: Option<&'static str>) -> Result<(), String> {
    let level = match env::var("WIRESUM_LOG").unwrap_or_default().as_str() {
        "" => LevelFilter::INFO,
        name => name.parse().map_err(|_| {
            format!("WIRESUM_LOG is {name:?}: use off, error, warn, info, debug or trace")
        })?,
    };
    let logger = Logger {
        level,
        quiet_thread: quiet_thread.filter(|_| level == LevelFilter::INFO),
    };
    tracing::subscriber::set_global_default(logger).map_err(|error| error.to_string())
}

/// Writes a line for each event, and ignores spans.
struct Logger {
    level: LevelFilter,
    quiet_thread: Option<&'static str>,
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        // What `tracing::enabled!` asks about is neither a span nor an event.
        !metadata.is_span() && *metadata.level() <= self.level
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.level)
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let is_current = |name| thread::current().name() == Some(name);
        if level == Level::INFO && self.quiet_thread.is_some_and(is_current) {
            return;
        }
        let mut line = format!("{level:>5}");
        event.record(&mut |field: &Field, value: &dyn Debug| match field.name() {
            "message" => line += &format!(" {value:?}"),
            name => line += &format!(" {name}={value:?}"),
        });
        // A peer's text must not reach the terminal as an escape sequence.
        let is_escape = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
        print_line(line.replace(is_escape, "\u{fffd}"));
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
