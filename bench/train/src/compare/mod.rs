//! Several ways to train, side by side: sweeps of wiresum's options, and other trainers.
//!
//! Every run is a fresh set of processes in a lab. The cases of a data set take turns, so that a
//! change in the machine's speed hits all alike.

mod case;
mod external;
mod harness;
mod problem;
mod rank;
mod reader;
mod reference;
mod results;
mod run;
mod system;
mod table;

use std::path::Path;
use std::process::Command;

use wiresum_lab::{Lab, Spec};
use wiresum_trainer::Input;

pub use case::{Baseline, Case, Sweep};
pub use reader::{ReaderBenchmark, ReaderResults};
pub use results::Results;

use crate::{DatasetInfo, Error};
use external::ExternalTrainer;
use harness::{Evaluator, Harness};
use problem::Problem;
use reference::Reference;
use results::Row;
use system::{Kind, SystemUnderTest};

/// The launcher's side of a comparison.
pub struct Comparison<'a> {
    sweep: &'a Sweep,
    folder: &'a Path,
    rank: &'a dyn Fn() -> Command,
    labs: Vec<Lab>,
    trainers: Vec<ExternalTrainer>,
    rows: Vec<Row>,
}

impl<'a> Comparison<'a> {
    /// Checks all that can be checked without data. The labs are like `spec`, but for their size.
    ///
    /// `rank` gives the command of a process that calls [`Case::read`] and [`Case::run`] with
    /// `folder`, which must be private to this comparison.
    pub fn new(
        sweep: &'a Sweep,
        spec: &Spec,
        folder: &'a Path,
        rank: &'a dyn Fn() -> Command,
    ) -> Result<Comparison<'a>, Error> {
        sweep.check()?;
        let trainers = sweep.external().map(|it| ExternalTrainer::find(it, folder));
        let trainers = trainers.collect::<Result<_, _>>()?;
        let lab = |&workers: &usize| {
            let mut spec = spec.clone();
            spec.workers = workers;
            spec.baseline = sweep.baselines.contains(&Baseline::Torch);
            Lab::build(&spec)
        };
        Ok(Comparison {
            labs: sweep.workers.iter().map(lab).collect::<Result<_, _>>()?,
            rows: Vec::new(),
            sweep,
            folder,
            rank,
            trainers,
        })
    }

    /// Runs all cases on the command's data set number `data`. A sweep with a gap needs it `whole`.
    pub fn run(
        &mut self,
        data: usize,
        dataset: &DatasetInfo,
        whole: Option<Input>,
    ) -> Result<(), Error> {
        let evaluator = match self.sweep.gap.zip(whole) {
            Some((gap, whole)) => Some(self.evaluator(dataset, &whole, gap)?),
            None => None,
        };
        let mut systems = Vec::new();
        for (at, lab) in self.labs.iter().enumerate() {
            let cases = self.sweep.cases(data, lab.spec().workers);
            let kinds = cases.into_iter().map(Kind::Ours);
            for kind in kinds.chain(self.trainers.iter().map(Kind::External)) {
                systems.push((at, SystemUnderTest::new(kind, lab, dataset, self.sweep)));
            }
        }
        // Round 0 finds what each needs to reach the gap, and is not counted.
        for round in usize::from(evaluator.is_none())..=self.sweep.repeats {
            if round > 0 {
                tracing::info!("{}: round {round} of {}", dataset.name, self.sweep.repeats);
            }
            for (at, system) in &mut systems {
                let mut harness = Harness {
                    lab: &mut self.labs[*at],
                    sweep: self.sweep,
                    folder: self.folder,
                    rank: self.rank,
                    evaluator: evaluator.as_ref(),
                };
                match (round, &evaluator) {
                    (0, Some(evaluator)) => system.prepare(&mut harness, evaluator)?,
                    _ => system.time(&mut harness)?,
                }
            }
        }
        let finish = |(_, system): (usize, SystemUnderTest)| system.finish(evaluator.as_ref());
        self.rows.extend(systems.into_iter().map(finish));
        Ok(())
    }

    /// The results of all data sets so far.
    pub fn finish(self) -> Results {
        Results::new(self.rows)
    }

    fn evaluator<'d>(
        &self,
        dataset: &DatasetInfo,
        whole: &Input<'d>,
        gap: f64,
    ) -> Result<Evaluator<'d>, Error> {
        if self.sweep.optimum.is_none() {
            tracing::info!(
                "{}: finding the optimum, which --optimum would skip",
                dataset.name
            );
        }
        let reference = Reference::find(whole, self.sweep, gap)?;
        let problem = Problem::new(whole, &self.sweep.settings);
        if !self.trainers.is_empty() {
            external::export(&problem, dataset.nonzeros, self.folder)?;
        }
        Ok(Evaluator { problem, reference })
    }
}
