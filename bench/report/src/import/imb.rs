//! The output of `IMB-MPI1`, from Intel's MPI benchmarks.

use super::columns::{Row, lines, wrong_results};
use super::parse::{Import, Input, ParseError, at_end, parse_count};

/// What stands in the row of a size that was not measured.
const GAVE_UP: [&str; 3] = ["time-out", "out-of-mem", "int-overflow"];

pub(super) fn recognise(text: &str) -> bool {
    let is_ours =
        |line: &str| line.starts_with("# Benchmarking ") || line.contains("MPI Benchmark");
    lines(text).any(|(_, line)| line.starts_with('#') && is_ours(line))
}

fn is_heading(line: &str) -> bool {
    let rest = line.strip_prefix("Group").unwrap_or(line);
    rest.trim_start().starts_with("#bytes")
}

/// The two numbers in `# ( 2 groups of 4 processes each running simultaneous )`.
fn groups_at_once(line: &str) -> Option<(&str, &str)> {
    let (count, rest) = line.strip_prefix("# ( ")?.split_once(" groups of ")?;
    Some((count, rest.split_once(" processes")?.0))
}

pub(super) fn read(Input { text, label, .. }: Input) -> Result<Import, ParseError> {
    let mut import = Import {
        description: "IMB-MPI1: t_max, the slowest rank's mean over calls.".into(),
        ..Import::default()
    };
    let (mut is_allreduce, mut workers, mut ended) = (false, None, false);
    // `-multi` runs several groups of ranks at once.
    let mut groups = String::new();
    let mut headings = Vec::new();
    for (number, line) in lines(text) {
        let column = |name| headings.iter().position(|&heading| heading == name);
        if let Some(benchmark) = line.strip_prefix("# Benchmarking ") {
            is_allreduce = matches!(benchmark, "Allreduce" | "Multi-Allreduce");
            (workers, ended) = (None, false);
            groups.clear();
            headings.clear();
        } else if let Some(count) = line.strip_prefix("# #processes =") {
            // With `-map`, the order of the ranks follows.
            let count = count.split(';').next().unwrap_or(count);
            workers = Some(parse_count(number, "#processes", count.trim())?);
        } else if let Some((count, size)) = groups_at_once(line) {
            let count = parse_count(number, "the number of groups", count)?;
            groups = format!(", {count} groups at once");
            workers = Some(parse_count(number, "the size of a group", size)?);
        } else if is_allreduce && is_heading(line) {
            headings = line.split_whitespace().collect();
        } else if line.contains("entering MPI_Finalize") {
            ended = true;
            headings.clear();
        } else if GAVE_UP.iter().any(|words| line.contains(words)) {
            continue;
        } else if let Some(time) = column("t_max[usec]")
            && let Some(mut row) = Row::of(number, line, headings.len())?
        {
            if column("defects").is_some_and(|defects| row.words[defects].parse() != Ok(0.0)) {
                return Err(wrong_results(number));
            }
            let mut label = format!("{label}{groups}");
            // `-multi 1` gives each group its own rows.
            let own_rows = headings[0] == "Group";
            if own_rows {
                let group = parse_count(number, "the group", row.words.remove(0))?;
                label += &format!(", group {group}");
            }
            if let Some(mut latency) = row.latency(time - usize::from(own_rows), &label)? {
                latency.workers = workers;
                import.push(number, latency)?;
            }
        }
    }
    match ended {
        true => Ok(import),
        false => Err(at_end(
            text,
            "the output is cut short: \"All processes entering MPI_Finalize\" is missing",
        )),
    }
}
