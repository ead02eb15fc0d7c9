//! Reading result files. Each format has a file here, and a line in [`FORMATS`].

mod columns;
mod csv;
mod imb;
mod json;
mod nccl;
mod osu;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;
use crate::results::{Latency, Results, Source, Training, printable};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_RESULTS: usize = 20_000;
/// Times in µs, from a picosecond to days.
const TIMES: std::ops::RangeInclusive<f64> = 1e-6..=1e12;

/// Whether a text is of a format, and its reader, which also gets the file's name as a label.
type Format = (fn(&str) -> bool, fn(&str, &str) -> Result<Import, Problem>);

const FORMATS: [Format; 5] = [
    (json::recognise, json::read),
    (osu::recognise, osu::read),
    (imb::recognise, imb::read),
    (nccl::recognise, nccl::read),
    (csv::recognise, csv::read),
];

/// What one file holds.
#[derive(Default)]
struct Import {
    description: String,
    latencies: Vec<Latency>,
    trainings: Vec<Training>,
}

/// What is wrong, and on which line.
struct Problem(usize, String);

impl Results {
    /// Adds the results in a file of any known kind.
    pub fn read(&mut self, path: &Path) -> Result<(), Error> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::file(path, error))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::file(path, "a result file has at most 64 MiB"));
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let import =
            parse(&decode(&bytes), &stem).map_err(|Problem(line, problem)| Error::Input {
                path: path.to_owned(),
                line,
                problem,
            })?;
        let source = self.sources.len();
        let mut runs = HashMap::new();
        for mut latency in import.latencies {
            let point = (latency.label.clone(), latency.workers, latency.bytes);
            if let run @ 2.. = *runs.entry(point).and_modify(|run| *run += 1).or_insert(1) {
                latency.label += &format!(", run {run}");
            }
            (latency.source, latency.label) = (source, printable(&latency.label));
            self.latencies.push(latency);
        }
        for mut training in import.trainings {
            (training.source, training.label) = (source, printable(&training.label));
            training.problem = printable(&training.problem);
            self.trainings.push(training);
        }
        self.sources.push(Source {
            path: Some(path.to_owned()),
            name: printable(&name),
            description: printable(&import.description),
        });
        match self.latencies.len() + self.trainings.len() {
            ..=MAX_RESULTS => Ok(()),
            _ => Err(Error::file(path, "a report takes at most 20,000 results")),
        }
    }
}

fn parse(text: &str, label: &str) -> Result<Import, Problem> {
    let Some((_, read)) = FORMATS.iter().find(|(recognise, _)| recognise(text)) else {
        let first = text.lines().position(|line| !line.trim().is_empty());
        return Err(Problem(
            first.unwrap_or(0) + 1,
            "this is not wiresum's JSON, the output of osu_allreduce, all_reduce_perf or IMB-MPI1, \
             or a CSV file with the columns bytes and mean_us"
                .into(),
        ));
    };
    let import = read(text, label)?;
    if import.latencies.is_empty() && import.trainings.is_empty() {
        return Err(at_end(text, "there is no AllReduce or training result"));
    }
    Ok(import)
}

/// Takes UTF-16 with a byte order mark, as Windows writes it, or else UTF-8.
fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    let text = text.trim_start_matches('\u{feff}');
    text.replace("\r\n", "\n").replace('\r', "\n")
}

fn at_end(text: &str, problem: &str) -> Problem {
    Problem(text.lines().count().max(1), problem.into())
}

/// At most the start of a token from a file, for a message.
fn quoted(token: &str) -> String {
    format!("{:?}", String::from_iter(token.chars().take(40)))
}

fn parse_count(line: usize, what: &str, token: &str) -> Result<u64, Problem> {
    let problem = || format!("{what} is {}, not a whole number", quoted(token));
    token.parse().map_err(|_| Problem(line, problem()))
}

fn parse_time(line: usize, what: &str, token: &str) -> Result<f64, Problem> {
    let time = token.parse().ok().filter(|time| TIMES.contains(time));
    let problem = || format!("{what} is {}, not a time in µs above 0", quoted(token));
    time.ok_or_else(|| Problem(line, problem()))
}
