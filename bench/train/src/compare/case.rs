//! What is to be compared, and the cases that follow from it.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
use wiresum_data::Bits;
use wiresum_trainer::{Parallel, Settings};

use crate::Error;

/// Something to measure beside wiresum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Baseline {
    /// As many lone workers at once, each with its share of the features. The others are external
    /// trainers.
    Unconnected,
    Liblinear,
    Sklearn,
    /// PyTorch over Gloo.
    Torch,
}

impl Baseline {
    pub const ALL: &[Baseline] = Baseline::VARIANTS;

    /// The name on the command line and in results.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A comparison. Every combination of the lists is run, and none of them may be empty.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// What the cases have in common.
    pub settings: Settings,
    /// The numbers of workers. One worker runs with no switch.
    pub workers: Vec<usize>,
    /// The batch sizes. `None` has it chosen.
    pub batches: Vec<Option<usize>>,
    /// The precisions of the features.
    pub bits: Vec<Bits>,
    /// Whether micro-batches overlap.
    pub pipelines: Vec<bool>,
    /// How workers split the data.
    pub splits: Vec<Parallel>,
    /// What runs beside wiresum, at each number of workers.
    pub baselines: Vec<Baseline>,
    /// The timed runs of each case.
    pub repeats: usize,
    /// Times the way to this relative gap, instead of a run as `train` would make it.
    pub gap: Option<f64>,
    /// The minimum of the objective, if it is known.
    pub optimum: Option<f64>,
    /// The seconds within which a run must reach the gap.
    pub time_limit: f64,
}

/// One way to run wiresum, as the launcher hands it to the ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Which of the command's data sets to load.
    pub data: usize,
    pub batch: Option<usize>,
    pub options: CaseOptions,
    /// The cap on epochs.
    pub epochs: Option<usize>,
    pub workers: usize,
    pub(crate) unconnected: bool,
    pub(crate) keep_weights: bool,
}

/// Those that results name as they were asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseOptions {
    pub(crate) bits: u32,
    pub pipeline: bool,
    pub(crate) parallel: String,
}

impl CaseOptions {
    /// The precision to load the features at.
    pub fn bits(&self) -> Bits {
        Bits::new(self.bits).unwrap_or_default()
    }

    /// How to split the data.
    pub fn parallel(&self) -> Parallel {
        self.parallel.parse().unwrap_or(Parallel::Model)
    }
}

impl Sweep {
    pub(crate) fn external(&self) -> impl Iterator<Item = Baseline> {
        let is_asked = |it: &Baseline| *it != Baseline::Unconnected && self.baselines.contains(it);
        Baseline::ALL.iter().copied().filter(is_asked)
    }

    /// A lone worker has no pipeline and no split, so it runs once for all of those.
    pub(crate) fn cases(&self, data: usize, workers: usize) -> Vec<Case> {
        let (pipelines, splits) = match workers {
            1 => (&[true][..], &[Parallel::Model][..]),
            _ => (&self.pipelines[..], &self.splits[..]),
        };
        let mut cases = Vec::new();
        for &batch in &self.batches {
            for &bits in &self.bits {
                let case = |pipeline, split: Parallel, unconnected| Case {
                    data,
                    batch,
                    options: CaseOptions {
                        bits: bits.get() as u32,
                        pipeline,
                        parallel: split.to_string(),
                    },
                    epochs: self.settings.epochs,
                    workers,
                    unconnected,
                    keep_weights: self.gap.is_some(),
                };
                for &split in splits {
                    cases.extend(pipelines.iter().map(|&on| case(on, split, false)));
                }
                if workers > 1 && self.baselines.contains(&Baseline::Unconnected) {
                    cases.push(case(true, Parallel::Model, true));
                }
            }
        }
        cases
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let refuse = |problem: &str| Err(Error::Invalid(problem.into()));
        for &batch in &self.batches {
            let mut settings = self.settings.clone();
            settings.batch = batch;
            settings.validate()?;
        }
        for split in &self.splits {
            split.check(self.settings.device)?;
        }
        let unconnected = self.baselines.contains(&Baseline::Unconnected);
        let several = self.workers.iter().any(|&workers| workers > 1);
        let splits_or_overlaps = self.pipelines.len() > 1 || self.splits.len() > 1;
        if !several && (unconnected || splits_or_overlaps) {
            return refuse(
                "--sweep-pipeline, --sweep-parallel and --baseline unconnected need several \
                 workers: add -n 2",
            );
        } else if self.settings.epochs == Some(0) {
            return refuse("--epochs 0 leaves nothing to compare; give 1 or more");
        }
        match (self.gap, self.external().next()) {
            (None, None) => Ok(()),
            (None, Some(baseline)) => refuse(&format!(
                "--baseline {baseline} is compared by its time to a gap: add one, such as --gap 1e-3"
            )),
            _ if unconnected => {
                refuse("--baseline unconnected trains no whole model, so it cannot go with --gap")
            }
            _ if self.settings.l1 > 0.0 || self.settings.l2 == 0.0 => {
                refuse("--gap needs a smooth objective with one minimum: --l2 above 0, and no --l1")
            }
            _ => Ok(()),
        }
    }
}
