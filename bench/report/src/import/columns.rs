//! What the text output of other benchmarks shares: columns of words, among other programs' logs.

use wiresum_data::quoted;

use super::parse::{ParseError, parse_count, parse_time, refuse};
use crate::latency::Latency;

/// Each line that has words, with its number, and without the tag that a launcher may add.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(untagged));
    lines.filter(|(_, line)| !line.is_empty())
}

/// `mpirun --tag-output` writes `[1,0]<stdout>:`, and `srun --label` a number and a colon.
fn untagged(line: &str) -> &str {
    if let Some((_, rest)) = line.split_once("<stdout>:") {
        return rest.trim();
    }
    match line.split_once(':') {
        Some((tag, rest)) if tag.trim().parse::<u32>().is_ok() => rest.trim(),
        _ => line.trim(),
    }
}

/// A row of a table, whose first word is a number.
pub(super) struct Row<'a> {
    line: usize,
    pub words: Vec<&'a str>,
}

impl<'a> Row<'a> {
    /// `None` for a line that is no row. A row must have `width` words, which only a note may follow.
    pub fn of(line: usize, text: &'a str, width: usize) -> Result<Option<Row<'a>>, ParseError> {
        let words: Vec<_> = text.split_whitespace().collect();
        if words[0].parse::<u64>().is_err() {
            // Such as `1,024` or `4K`, which no tool prints. Skipping it would lose a result.
            let is_size = words[0].starts_with(|c: char| c.is_ascii_digit());
            if is_size && words.len() == width && is_number(words[1]) {
                let problem = format!(
                    "the size is {}; write it in bytes, with digits alone",
                    quoted(words[0])
                );
                return refuse(line, problem);
            }
            return Ok(None);
        }
        // A size such as `1 024` would move every column.
        if words.get(width).is_some_and(|word| is_number(word)) {
            let problem = format!("the row has more than the header's {width} columns");
            return refuse(line, problem);
        }
        if words.len() < width {
            let found = words.len();
            let problem = format!("the row is cut short: it has {found} of {width} columns");
            return refuse(line, problem);
        }
        Ok(Some(Row { line, words }))
    }

    /// With the time in the given column. A row of 0 bytes measures nothing, and gives `None`.
    pub fn latency(&self, time: usize, label: &str) -> Result<Option<Latency>, ParseError> {
        let bytes = parse_count(self.line, "the size", self.words[0])?;
        if bytes == 0 {
            return Ok(None);
        }
        Ok(Some(Latency {
            label: label.into(),
            bytes,
            mean: parse_time(self.line, "the time", self.words[time])?,
            ..Latency::default()
        }))
    }
}

fn is_number(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.replace(',', "").parse::<f64>().is_ok()
}

pub(super) fn wrong_results(line: usize) -> ParseError {
    ParseError(line, "the benchmark found wrong results".into())
}
