//! `wiresum bench train`.

mod data;
mod sweep;

use std::path::Path;

use clap::Args;
use serde::Serialize;
use wiresum_bench_train::compare::{Case, Comparison, ReaderBenchmark};
use wiresum_bench_train::{Error, Report};
use wiresum_lab::{Scratch, Spec};

use self::data::{Data, DataOptions, Loaded};
use self::sweep::SweepOptions;
use super::print::print_report;
use crate::failure::Failure;
use crate::output;
use crate::placement::{Placement, Role};
use crate::relaunch::{Relauncher, launcher_folder, relaunch};
use crate::train::{TrainOptions, Worker};

const EXAMPLES: &str = "\
Examples:
  wiresum bench train --shape 4096x32768
  wiresum bench train --shape rcv1 --epochs 20 --json
  sudo wiresum bench train --shape gisette --epochs 20 --engine xdp --sweep-workers 1,2 --sweep-batch 16,64
  wiresum bench train a9a -n 2 --gap 1e-3 --baseline liblinear,sklearn,torch
  wiresum bench train a9a --reader --baseline sklearn";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Train {
    #[command(flatten)]
    data: DataOptions,
    #[command(flatten)]
    sweep: SweepOptions,
    #[command(flatten)]
    options: TrainOptions,
    #[command(flatten)]
    placement: Placement,
}

/// Training's own JSON fields, and the benchmark's beside them.
#[derive(Serialize)]
struct JsonReport<S> {
    #[serde(flatten)]
    report: Report,
    #[serde(flatten)]
    summary: S,
}

impl Train {
    pub(crate) fn execute(mut self) -> Result<(), Failure> {
        let sets = self.data.sets();
        if let ([one @ Data::Generated(_)], false) = (&sets[..], self.sweep.is_given()) {
            return self.run_once(one);
        }
        self.placement.workers = self.sweep.most_workers().or(self.placement.workers);
        if let Some(folder) = launcher_folder() {
            return self.run_case(&sets, &folder);
        }
        sets.iter().try_for_each(Data::check)?;
        match self.placement.role()? {
            _ if self.sweep.reader => self.time_readers(&sets),
            Role::Launcher(spec) => self.compare(&sets, &spec),
            Role::Alone => self.compare(&sets, &Spec::new(1)),
            Role::Rank(_) => Err(Failure::usage(
                "a comparison starts its own workers, so give -n N. On a running switch, measure \
                 one --shape at a time, or use wiresum train --json for a file",
            )),
        }
    }

    fn run_once(&self, data: &Data) -> Result<(), Failure> {
        let mut settings = self.options.settings()?;
        let mut worker = match self.placement.role()? {
            Role::Launcher(spec) => return relaunch(&spec),
            Role::Alone => Worker::alone(),
            Role::Rank(config) => Worker::join(&config)?,
        };
        let data = data.load(&mut worker, &self.options, &mut settings)?;
        let number = |column: usize| (column + 1).to_string();
        let (outcome, summary) = worker.train(&data.input(), &settings, number)?;
        let (Loaded::Generated(data), true) = (&data, worker.is_root()) else {
            return Ok(());
        };
        let report = Report::measure(data, &outcome);
        if self.options.json {
            output::print_json(&JsonReport { report, summary })
        } else {
            output::print(format_args!("{summary}{report}"))
        }
    }

    /// Is one rank of the case that the launcher has left in `folder`.
    fn run_case(mut self, sets: &[Data], folder: &Path) -> Result<(), Failure> {
        let case = Case::read(folder)?;
        let mut settings = self.options.settings()?;
        (settings.batch, settings.epochs) = (case.batch, case.epochs);
        settings.pipeline = case.options.pipeline;
        (self.options.bits, self.options.parallel) = (case.options.bits(), case.options.parallel());
        let role = (case.workers > 1).then(|| self.placement.role());
        let mut worker = match role.transpose()? {
            Some(Role::Rank(config)) => Worker::join(&config)?,
            _ => Worker::alone(),
        };
        let data = sets[case.data].load(&mut worker, &self.options, &mut settings)?;
        Ok(case.run(&mut worker, &data.input(), &settings, folder)?)
    }

    fn compare(&self, sets: &[Data], spec: &Spec) -> Result<(), Failure> {
        let sweep = self.sweep.sweep(&self.options, spec.workers)?;
        if sweep.optimum.is_some() && sets.len() > 1 {
            return Err(Failure::usage(
                "--optimum is that of one data set; give one --shape",
            ));
        }
        let relauncher = Relauncher::new()?;
        let rank = || relauncher.command();
        let mut comparison = Comparison::new(&sweep, spec, relauncher.folder(), &rank)?;
        for (at, data) in sets.iter().enumerate() {
            let (dataset, whole) = data.inspect(sweep.settings.family, sweep.gap.is_some())?;
            let outcome = comparison.run(at, &dataset, whole.as_ref().map(Loaded::input));
            if let Err(Error::Lab(error)) = &outcome {
                relauncher.print_complaints(error);
            }
            outcome?;
        }
        print_report(&comparison.finish(), self.options.json)
    }

    fn time_readers(&self, sets: &[Data]) -> Result<(), Failure> {
        let (scratch, family) = (Scratch::new()?, self.options.settings()?.family);
        let mut readers =
            ReaderBenchmark::new(&self.sweep.baseline, self.sweep.repeats(), scratch.path())?;
        for data in sets {
            match data {
                Data::File(source) => readers.file(source)?,
                Data::Generated(shape) => {
                    readers.generated(&shape.dataset().name, &data.whole(family)?.input())?;
                }
            }
        }
        print_report(&readers.finish(), self.options.json)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::new(error.is_usage(), error)
    }
}
