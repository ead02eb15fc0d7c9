//! The output of `IMB-MPI1`, from Intel's MPI benchmarks.

use super::columns::{Row, lines, wrong_results};
use super::{Import, Problem, at_end, parse_count};

/// What stands in the row of a size that was not measured.
const GAVE_UP: [&str; 3] = ["time-out", "out-of-mem", "int-overflow"];

pub(super) fn recognise(text: &str) -> bool {
    let is_ours =
        |line: &str| line.starts_with("# Benchmarking ") || line.contains("MPI Benchmark");
    lines(text).any(|(_, line)| line.starts_with('#') && is_ours(line))
}

pub(super) fn read(text: &str, label: &str) -> Result<Import, Problem> {
    let mut import = Import {
        description: "IMB-MPI1: t_max, the slowest rank's mean over calls.".into(),
        ..Import::default()
    };
    let (mut is_allreduce, mut workers, mut ended) = (false, None, false);
    let mut headings = Vec::new();
    for (number, line) in lines(text) {
        let column = |name| headings.iter().position(|&heading| heading == name);
        if let Some(benchmark) = line.strip_prefix("# Benchmarking ") {
            (is_allreduce, ended) = (benchmark == "Allreduce", false);
            headings.clear();
        } else if let Some(count) = line.strip_prefix("# #processes =") {
            workers = Some(parse_count(number, "#processes", count.trim())?);
        } else if line.starts_with("#bytes") && is_allreduce {
            headings = line.split_whitespace().collect();
        } else if line.contains("entering MPI_Finalize") {
            ended = true;
            headings.clear();
        } else if GAVE_UP.iter().any(|words| line.contains(words)) {
            continue;
        } else if let Some(time) = column("t_max[usec]")
            && let Some(row) = Row::of(number, line, headings.len())?
        {
            if column("defects").is_some_and(|defects| row.words[defects].parse() != Ok(0.0)) {
                return Err(wrong_results(number));
            }
            if let Some(mut latency) = row.latency(time, label)? {
                latency.workers = workers;
                import.latencies.push(latency);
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
