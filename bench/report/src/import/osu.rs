//! The output of `osu_allreduce`, from the OSU micro-benchmarks.

use super::columns::{Row, lines, wrong_results};
use super::parse::{Import, Input, ParseError, at_end, parse_count, refuse};

pub(super) fn recognise(text: &str) -> bool {
    lines(text).any(|(_, line)| line.starts_with("# OSU "))
}

/// The number of columns under a header, of which the second must be the mean time in µs.
fn columns(line: usize, header: &str) -> Result<usize, ParseError> {
    let letters = header.replace(char::is_whitespace, "");
    if !["#SizeAvgLatency(us)", "#SizeLatency(us)"]
        .iter()
        .any(|it| letters.starts_with(it))
    {
        let problem = "the column after Size is not Avg Latency(us)";
        return refuse(line, problem);
    }
    let ends = ["Size", "(us)", "Iterations", "Errors", "Validation"];
    Ok(ends.iter().map(|end| letters.matches(end).count()).sum())
}

pub(super) fn read(Input { text, label, .. }: Input) -> Result<Import, ParseError> {
    let mut import = Import {
        description: "osu_allreduce: the mean over calls and ranks.".into(),
        ..Import::default()
    };
    let (mut workers, mut is_allreduce, mut width) = (None, false, None);
    let mut typed = label.to_owned();
    // The shape of each word of the last two rows.
    let (mut before, mut last) = (Vec::new(), Vec::new());
    for (number, line) in lines(text) {
        if let Some(count) = line.strip_prefix("# workers:") {
            workers = Some(parse_count(number, "the number of workers", count.trim())?);
        } else if line.starts_with("# OSU ") {
            is_allreduce = line.contains(" Allreduce Latency") && !line.contains("Non-blocking");
            width = None;
        } else if let Some(kind) = line.strip_prefix("# Datatype:") {
            // Every row gets a copy, so its length is capped.
            typed = format!("{label}, {:.80}", kind.trim().trim_end_matches('.'));
        } else if line.starts_with("# Size") && is_allreduce {
            width = Some(columns(number, line)?);
        } else if let Some(width) = width
            && let Some(row) = Row::of(number, line, width)?
        {
            if row.words.contains(&"Fail") {
                return Err(wrong_results(number));
            }
            let decimals = |word: &&str| word.split_once('.').map(|(_, digits)| digits.len());
            before = std::mem::replace(&mut last, row.words.iter().map(decimals).collect());
            if let Some(mut latency) = row.latency(1, &typed)? {
                latency.workers = workers;
                import.push(number, latency)?;
            }
        }
    }
    // There is no closing line, so only an unfinished number shows a cut.
    let is_whole = match before.is_empty() {
        true => last.last().is_none_or(|&decimals| decimals >= Some(2)),
        false => before == last,
    };
    if !text.ends_with('\n') && !is_whole {
        return Err(at_end(text, "the last row is cut short"));
    }
    Ok(import)
}
