//! The output of `osu_allreduce`, from the OSU micro-benchmarks.

use super::columns::{Row, lines, wrong_results};
use super::parse::{Import, Input, ParseError, at_end, parse_count, parse_time, refuse};

pub(super) fn recognise(text: &str) -> bool {
    lines(text).any(|(_, line)| line.starts_with("# OSU "))
}

/// OSU itself prints a few.
const MOST_PERCENTILES: usize = 100;

struct Header {
    width: usize,
    /// Those of `-z`, rising, each with its column.
    percentiles: Vec<(u8, usize)>,
}

/// The second column must be the mean time in µs.
fn parse_header(line: usize, header: &str) -> Result<Header, ParseError> {
    let letters = header.replace(char::is_whitespace, "");
    if !["#SizeAvgLatency(us)", "#SizeLatency(us)"]
        .iter()
        .any(|it| letters.starts_with(it))
    {
        let problem = "the column after Size is not Avg Latency(us)";
        return refuse(line, problem);
    }
    let ends = ["Size", "(us)", "Iterations", "Errors", "Validation"];
    let count = |heads: &str| ends.iter().map(|end| heads.matches(end).count()).sum();
    let mut percentiles = Vec::new();
    for (end, _) in letters.match_indices("TailLat(us)") {
        let (left, number) = letters[..end].rsplit_once('P').unwrap_or_default();
        match number.parse() {
            _ if percentiles.len() == MOST_PERCENTILES => {
                return refuse(line, "there are more than 100 percentiles");
            }
            Ok(percent @ 0..=100) => percentiles.push((percent, count(left))),
            _ => return refuse(line, "a percentile's head is not like P99 Tail Lat(us)"),
        }
    }
    percentiles.sort_unstable();
    percentiles.dedup_by_key(|(percent, _)| *percent);
    Ok(Header {
        width: count(&letters),
        percentiles,
    })
}

pub(super) fn read(Input { text, label, .. }: Input) -> Result<Import, ParseError> {
    let mut import = Import {
        description: "osu_allreduce: the mean over calls and ranks. \
            Percentiles are of each call's mean over the ranks."
            .into(),
        ..Import::default()
    };
    let (mut workers, mut is_allreduce, mut header) = (None, false, None);
    let mut typed = label.to_owned();
    // The shape of each word of the last two rows.
    let (mut before, mut last) = (Vec::new(), Vec::new());
    for (number, line) in lines(text) {
        // As it is when copied from a web page.
        let line = &line.replace('\u{a0}', " ");
        if let Some(count) = line.strip_prefix("# workers:") {
            workers = Some(parse_count(number, "the number of workers", count.trim())?);
        } else if line.starts_with("# OSU ") {
            is_allreduce = line.contains(" Allreduce Latency") && !line.contains("Non-blocking");
            header = None;
        } else if let Some(kind) = line.strip_prefix("# Datatype:") {
            // Every row gets a copy, so its length is capped.
            typed = format!("{label}, {:.80}", kind.trim().trim_end_matches('.'));
        } else if line.starts_with("# Size") && is_allreduce {
            header = Some(parse_header(number, line)?);
        } else if let Some(header) = &header
            && let Some(row) = Row::of(number, line, header.width)?
        {
            if row.words.contains(&"Fail") {
                return Err(wrong_results(number));
            }
            let decimals = |word: &&str| word.split_once('.').map(|(_, digits)| digits.len());
            before = std::mem::replace(&mut last, row.words.iter().map(decimals).collect());
            if let Some(mut latency) = row.latency(1, &typed)? {
                (latency.workers, latency.is_mean_of_ranks) = (workers, true);
                for &(percent, column) in &header.percentiles {
                    let time = parse_time(number, &format!("P{percent}"), row.words[column])?;
                    latency.percentiles.push((percent.into(), time));
                }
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
