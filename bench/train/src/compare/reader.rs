//! The time to load a data file, beside scikit-learn's.

use std::fmt;
use std::path::Path;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use wiresum_bench_common::{files::FileError, write_table};
use wiresum_data::{DataFile, Source};
use wiresum_trainer::Input;

use super::Baseline;
use super::external::{ExternalTrainer, write_libsvm};
use super::results::OURS;
use super::run::Spread;
use crate::{DatasetInfo, Error};

/// Times readers on one file after another.
pub struct ReaderBenchmark<'a> {
    folder: &'a Path,
    repeats: usize,
    sklearn: Option<ExternalTrainer>,
    results: ReaderResults,
}

/// The results of [`ReaderBenchmark`].
#[derive(Debug, Default, Serialize)]
pub struct ReaderResults {
    results: Vec<ReaderRow>,
}

#[derive(Debug, Serialize)]
struct ReaderRow {
    system: &'static str,
    #[serde(flatten)]
    dataset: DatasetInfo,
    bytes: u64,
    #[serde(flatten)]
    time: Spread,
    mbyte_per_s: f64,
}

#[derive(Deserialize)]
struct Response {
    seconds: f64,
    rows: usize,
    nonzeros: u64,
}

impl<'a> ReaderBenchmark<'a> {
    /// `folder` must be private to this run.
    pub fn new(baselines: &[Baseline], repeats: usize, folder: &'a Path) -> Result<Self, Error> {
        if let Some(other) = baselines.iter().find(|&&it| it != Baseline::Sklearn) {
            return Err(Error::Invalid(format!(
                "--baseline {other} has no reader to time; --reader takes --baseline sklearn"
            )));
        }
        let sklearn = baselines
            .first()
            .map(|&it| ExternalTrainer::find(it, folder));
        Ok(ReaderBenchmark {
            folder,
            repeats,
            sklearn: sklearn.transpose()?,
            results: ReaderResults::default(),
        })
    }

    /// Writes generated data as a LIBSVM file, and times that.
    pub fn generated(&mut self, name: &str, whole: &Input<'_>) -> Result<(), Error> {
        let path = self.folder.join("data.libsvm");
        write_libsvm(&whole.shard.matrix, whole.targets, &path)?;
        self.time(name, true, &Source::new(path))
    }

    /// Times a user's file.
    pub fn file(&mut self, source: &Source) -> Result<(), Error> {
        self.time(&source.path.to_string_lossy(), false, source)
    }

    /// The results of all files so far.
    pub fn finish(self) -> ReaderResults {
        self.results
    }

    fn time(&mut self, name: &str, generated: bool, source: &Source) -> Result<(), Error> {
        // This pass also brings the file into the page cache.
        let mut file = DataFile::open(source)?;
        let (survey, _) = file.survey()?;
        if self.sklearn.is_some() && file.has_fixed_width() {
            return Err(Error::Invalid(format!(
                "{name} is not LIBSVM text, which is all that --baseline sklearn reads"
            )));
        }
        let dataset = DatasetInfo {
            name: name.into(),
            generated,
            rows: survey.rows(),
            features: survey.features(),
            nonzeros: survey.nonzeros(),
        };
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..self.repeats {
            ours.push(load(source)?);
            if let Some(sklearn) = &self.sklearn {
                theirs.push(load_with(sklearn, &source.path, &dataset)?);
            }
        }
        let status = source
            .path
            .metadata()
            .map_err(FileError::at(&source.path))?;
        for (system, times) in [(OURS, ours), (Baseline::Sklearn.name(), theirs)] {
            let row = Spread::of(times.into_iter()).map(|time| ReaderRow {
                system,
                dataset: dataset.clone(),
                bytes: status.len(),
                time,
                mbyte_per_s: status.len() as f64 / time.seconds / 1e6,
            });
            self.results.results.extend(row);
        }
        Ok(())
    }
}

/// The seconds for both passes, as a lone worker makes them.
fn load(source: &Source) -> Result<f64, Error> {
    let began = Instant::now();
    let mut file = DataFile::open(source)?;
    let (survey, _labels) = file.survey()?;
    let _shard = file.shard(&survey, survey.columns(0, 1))?;
    Ok(began.elapsed().as_secs_f64())
}

fn load_with(sklearn: &ExternalTrainer, path: &Path, dataset: &DatasetInfo) -> Result<f64, Error> {
    let response: Response = sklearn.run_script("run_reader.py", path)?;
    if (response.rows, response.nonzeros) != (dataset.rows, dataset.nonzeros) {
        return Err(Error::Failed(format!(
            "sklearn read {} rows and {} non-zeros, but wiresum read {dataset}",
            response.rows, response.nonzeros
        )));
    }
    Ok(response.seconds)
}

impl fmt::Display for ReaderResults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in self.results.chunk_by(|_, next| next.system != OURS) {
            let ours = &rows[0];
            writeln!(f, "{}; {} bytes", ours.dataset, ours.bytes)?;
            let mut lines = vec![["reader", "seconds", "range", "MB/s"].map(String::from)];
            lines.extend(rows.iter().map(|row| {
                let [seconds, range] = row.time.cells();
                let rate = format!("{:.0}", row.mbyte_per_s);
                [row.system.into(), seconds, range, rate]
            }));
            write_table(f, &lines, 1)?;
            for theirs in &rows[1..] {
                let ratio = theirs.time.seconds / ours.time.seconds;
                let system = theirs.system;
                writeln!(f, "{system}: takes {ratio:.2} times as long as wiresum")?;
            }
        }
        Ok(())
    }
}
