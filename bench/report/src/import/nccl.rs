//! The output of `all_reduce_perf`, from nccl-tests.

use std::collections::BTreeSet;

use wiresum_data::quoted;

use super::columns::{Row, lines, wrong_results};
use super::parse::{Import, Input, ParseError, at_end, refuse};

pub(super) fn recognise(text: &str) -> bool {
    let is_ours = |line: &str| line.starts_with("# nThread ") || is_heading(line);
    lines(text).any(|(_, line)| is_ours(line))
}

fn is_heading(line: &str) -> bool {
    line.starts_with('#') && line.contains(" algbw ") && line.contains(" size ")
}

/// Older logs do not name their test. That of a reduce-scatter counts only one rank's elements.
fn is_scattered(kind: &str, words: &[&str]) -> bool {
    let width = match kind {
        "half" | "bfloat16" => 2,
        "float" | "int32" | "uint32" => 4,
        "double" | "int64" | "uint64" => 8,
        _ => return false,
    };
    let [bytes, count] = [0, 1].map(|column| words[column].parse::<u64>().ok());
    bytes.map(|bytes| bytes / width) != count
}

pub(super) fn read(Input { text, label, .. }: Input) -> Result<Import, ParseError> {
    let mut import = Import {
        description: "all_reduce_perf: the mean of calls in place, which are queued back to back."
            .into(),
        ..Import::default()
    };
    let (mut ranks, mut headings, mut ended) = (BTreeSet::new(), Vec::new(), false);
    for (number, line) in lines(text) {
        let comment = line.strip_prefix('#').unwrap_or_default().trim_start();
        let column = |name| headings.iter().rposition(|&heading| heading == name);
        if let Some(test) = comment.strip_prefix("Collective test starting: ") {
            if !test.starts_with("all_reduce") {
                let problem = format!("this is {}, not all_reduce_perf", quoted(test));
                return refuse(number, problem);
            }
        } else if comment.starts_with("nThread ") {
            if !headings.is_empty() {
                return refuse(number, "the run before this one is cut short");
            }
            ranks.clear();
            ended = false;
        } else if let Some(rank) = comment.strip_prefix("Rank ") {
            ranks.extend(rank.split_whitespace().next());
        } else if is_heading(line) {
            (headings, ended) = (comment.split_whitespace().collect(), false);
        } else if comment.starts_with("(B) ") && !comment.contains(" (us) ") {
            return refuse(number, "the times are not in (us)");
        } else if let Some(verdict) = comment.strip_prefix("Out of bounds values") {
            if verdict.contains("FAILED") {
                return Err(wrong_results(number));
            }
            ended = true;
            headings.clear();
        } else if let Some(time) = column("time")
            && let Some(row) = Row::of(number, line, headings.len())?
        {
            let word = |name| column(name).map(|index| row.words[index]);
            let (Some(kind), Some(op)) = (word("type"), word("redop").filter(|&op| op != "none"))
            else {
                return refuse(number, "this collective reduces nothing");
            };
            if word("root").is_some_and(|root| root != "-1") || is_scattered(kind, &row.words) {
                return refuse(number, "this reduction is no AllReduce");
            }
            if let Some(mut latency) = row.latency(time, &format!("{label}, {kind} {op}"))? {
                latency.workers = (!ranks.is_empty()).then_some(ranks.len() as u64);
                import.push(number, latency)?;
            }
        }
    }
    match ended {
        true => Ok(import),
        false => Err(at_end(
            text,
            "the output is cut short: \"Out of bounds values\" is missing",
        )),
    }
}
