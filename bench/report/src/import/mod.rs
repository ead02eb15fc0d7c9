//! Reading result files. Each format has a file here, and a line in [`FORMATS`].

mod columns;
mod csv;
mod decimal;
mod entry;
mod hdr_log;
mod histogram;
mod imb;
mod json;
mod nccl;
mod osu;
mod parse;
mod prefix;
mod same_run;
mod setup;
mod summary;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use wiresum_data::decode;

use crate::Error;
use crate::results::{Results, Source, printable};
use parse::{Import, Input, MAX_RESULTS, ParseError, TOO_MANY, at_end};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// Whether a text is of a format, and its reader.
type Format = (fn(&str) -> bool, fn(Input) -> Result<Import, ParseError>);

const FORMATS: [Format; 6] = [
    (json::recognise, json::read),
    (hdr_log::recognise, hdr_log::read),
    (osu::recognise, osu::read),
    (imb::recognise, imb::read),
    (nccl::recognise, nccl::read),
    (csv::recognise, csv::read),
];

impl Results {
    /// Adds the results in a file of any known kind.
    pub fn read(&mut self, path: &Path) -> Result<(), Error> {
        let text = read_text(path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let input = Input {
            text: &text,
            label: &stem,
            decimal: self.decimal,
        };
        let import = parse(input).map_err(|ParseError(line, problem)| Error::Input {
            path: path.to_owned(),
            line,
            problem: match text.contains("\x1b[") {
                true => {
                    problem + "; the file has a terminal's colour codes, so save it without them"
                }
                false => problem,
            },
        })?;
        let source = self.sources.len();
        let mut runs = HashMap::new();
        for mut latency in import.latencies {
            let load = latency.load.map(|load| load.offered.to_bits());
            let point = (latency.label.clone(), latency.workers, latency.bytes, load);
            if let run @ 2.. = *runs.entry(point).and_modify(|run| *run += 1).or_insert(1) {
                latency.label += &format!(", run {run}");
            }
            (latency.source, latency.label) = (source, printable(&latency.label));
            self.latencies.push(latency);
        }
        same_run::merge(&mut self.latencies);
        for mut training in import.trainings {
            (training.source, training.label) = (source, printable(&training.label));
            training.problem = printable(&training.problem);
            self.trainings.push(training);
        }
        self.sources.push(Source {
            path: Some(path.to_owned()),
            name: printable(&name),
            description: printable(&import.description),
            setup: import.setup.into_fields(),
        });
        match self.latencies.len() + self.trainings.len() {
            ..=MAX_RESULTS => Ok(()),
            _ => Err(Error::file(path, TOO_MANY)),
        }
    }
}

fn parse(input: Input) -> Result<Import, ParseError> {
    let text = input.text;
    let Some((_, read)) = FORMATS.iter().find(|(recognise, _)| recognise(text)) else {
        let first = text.lines().position(|line| !line.trim().is_empty());
        return Err(ParseError(
            first.unwrap_or(0) + 1,
            "this is not wiresum's JSON or histogram log, the output of osu_allreduce, all_reduce_perf \
             or IMB-MPI1, or a CSV file with the columns bytes and mean_us in its first 100 lines"
                .into(),
        ));
    };
    let import = read(input)?;
    if import.latencies.is_empty() && import.trainings.is_empty() {
        return Err(at_end(text, "there is no AllReduce or training result"));
    }
    Ok(import)
}

fn read_text(path: &Path) -> Result<String, Error> {
    let failed = |error| Error::file(path, error);
    let mut file = File::open(path).map_err(failed)?.take(MAX_FILE_BYTES + 1);
    let mut text = Vec::new();
    decode(&mut file).read_to_end(&mut text).map_err(failed)?;
    if file.limit() == 0 {
        return Err(Error::file(path, "a result file has at most 64 MiB"));
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}
