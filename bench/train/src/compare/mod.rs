//! Several ways to train, side by side: sweeps of wiresum's options, and other trainers.
//!
//! Every run is a fresh set of processes in a lab. The cases of a data set take turns, so that a
//! change in the machine's speed hits all alike.

mod case;
mod entrant;
mod error;
mod files;
mod peers;
mod problem;
mod rank;
mod reader;
mod reference;
mod results;
mod run;
mod table;

use std::path::Path;
use std::process::Command;

use wiresum_lab::{Lab, Spec};
use wiresum_trainer::Input;

pub use case::{Baseline, Case, Sweep};
pub use error::Error;
pub use peers::Peer;
pub use reader::{Readers, Readings};
pub use results::{About, Results};

use entrant::{Entrant, Judge, Kind, Track};
use peers::Installed;
use problem::Problem;
use reference::Reference;
use results::Row;

/// The launcher's side of a comparison.
pub struct Comparison<'a> {
    sweep: &'a Sweep,
    folder: &'a Path,
    rank: &'a dyn Fn() -> Command,
    labs: Vec<Lab>,
    peers: Vec<Installed>,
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
        let peers = sweep.peers().map(|peer| peer.install(folder));
        let peers = peers.collect::<Result<_, _>>()?;
        let lab = |&workers: &usize| {
            let mut spec = spec.clone();
            spec.workers = workers;
            spec.baseline = sweep.peers().any(|peer| peer == Peer::Torch);
            Lab::build(&spec)
        };
        Ok(Comparison {
            labs: sweep.workers.iter().map(lab).collect::<Result<_, _>>()?,
            rows: Vec::new(),
            sweep,
            folder,
            rank,
            peers,
        })
    }

    /// Runs all cases on the command's data set number `data`. A sweep with a gap needs it `whole`.
    pub fn run(&mut self, data: usize, about: &About, whole: Option<Input>) -> Result<(), Error> {
        let judge = match self.sweep.gap.zip(whole) {
            Some((gap, whole)) => Some(self.judge(about, &whole, gap)?),
            None => None,
        };
        let mut entrants = Vec::new();
        for (at, lab) in self.labs.iter().enumerate() {
            let cases = self.sweep.cases(data, lab.spec().workers);
            let kinds = cases.into_iter().map(Kind::Ours);
            for kind in kinds.chain(self.peers.iter().map(Kind::Peer)) {
                entrants.push((at, Entrant::new(kind, lab, about, self.sweep)));
            }
        }
        // Round 0 finds what each needs to reach the gap, and is not counted.
        for round in usize::from(judge.is_none())..=self.sweep.repeats {
            if round > 0 {
                tracing::info!("{}: round {round} of {}", about.name, self.sweep.repeats);
            }
            for (at, entrant) in &mut entrants {
                let mut track = Track {
                    lab: &mut self.labs[*at],
                    sweep: self.sweep,
                    folder: self.folder,
                    rank: self.rank,
                    judge: judge.as_ref(),
                };
                match (round, &judge) {
                    (0, Some(judge)) => entrant.prepare(&mut track, judge)?,
                    _ => entrant.time(&mut track)?,
                }
            }
        }
        let finish = |(_, entrant): (usize, Entrant)| entrant.finish(judge.as_ref());
        self.rows.extend(entrants.into_iter().map(finish));
        Ok(())
    }

    /// The results of all data sets so far.
    pub fn finish(self) -> Results {
        Results::new(self.rows)
    }

    fn judge<'d>(&self, about: &About, whole: &Input<'d>, gap: f64) -> Result<Judge<'d>, Error> {
        if self.sweep.optimum.is_none() {
            tracing::info!(
                "{}: finding the optimum, which --optimum would skip",
                about.name
            );
        }
        let reference = Reference::find(whole, self.sweep, gap)?;
        let problem = Problem::new(whole, &self.sweep.settings);
        if !self.peers.is_empty() {
            peers::export(&problem, about.nonzeros, self.folder)?;
        }
        Ok(Judge { problem, reference })
    }
}
