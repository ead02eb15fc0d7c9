//! What a reader is given and returns, and the numbers that all formats have.

use wiresum_data::{Decimal, quoted};

use super::setup::Setup;
use crate::latency::Latency;
use crate::results::Training;

pub(super) const MAX_RESULTS: usize = 20_000;
pub(super) const TOO_MANY: &str = "a report takes at most 20,000 results";
/// Times in µs, from a picosecond to days.
pub(super) const TIMES: std::ops::RangeInclusive<f64> = 1e-6..=1e12;

#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub text: &'a str,
    /// For results that have no name.
    pub label: &'a str,
    pub decimal: Option<Decimal>,
}

/// What one file holds.
#[derive(Default)]
pub(super) struct Import {
    pub description: String,
    pub setup: Setup,
    pub latencies: Vec<Latency>,
    pub trainings: Vec<Training>,
}

impl Import {
    /// Adds the result on `line`. A file of short rows would otherwise take 50 times its size.
    pub fn push(&mut self, line: usize, latency: Latency) -> Result<(), ParseError> {
        if self.latencies.len() == MAX_RESULTS {
            return refuse(line, TOO_MANY);
        }
        self.latencies.push(latency);
        Ok(())
    }
}

/// What is wrong, and on which line.
pub(super) struct ParseError(pub usize, pub String);

pub(super) fn refuse<T>(line: usize, problem: impl Into<String>) -> Result<T, ParseError> {
    Err(ParseError(line, problem.into()))
}

pub(super) fn at_end(text: &str, problem: &str) -> ParseError {
    ParseError(text.lines().count().max(1), problem.into())
}

/// Data frames write a column of whole numbers as floats once it has a gap: `32.0` or `3.2e+01`.
pub(super) fn parse_count(line: usize, what: &str, token: &str) -> Result<u64, ParseError> {
    const EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let refuse = |why| refuse(line, format!("{what} is {}, {why}", quoted(token)));
    let is_whole = |number: f64| (0.0..EXACT).contains(&number) && number.fract() == 0.0;
    match (token.parse(), token.parse()) {
        (Ok(count), _) => Ok(count),
        _ if could_be_thousands(token) => {
            refuse("which may have a thousands separator; write it with digits alone")
        }
        (_, Ok(number)) if is_whole(number) => Ok(number as u64),
        _ => refuse("not a whole number"),
    }
}

fn could_be_thousands(token: &str) -> bool {
    token.split_once(['.', ',']).is_some_and(|(before, after)| {
        (1..=3).contains(&before.len()) && after.len() == 3 && after.parse::<u16>().is_ok()
    })
}

pub(super) fn parse_time(line: usize, what: &str, token: &str) -> Result<f64, ParseError> {
    let time = token.parse().ok().filter(|time| TIMES.contains(time));
    let problem = || format!("{what} is {}, not a time in µs above 0", quoted(token));
    time.ok_or_else(|| ParseError(line, problem()))
}
