//! What the benchmark trains on: a file, or generated data.

use std::path::PathBuf;

use clap::Args;
use wiresum_bench_train::{DatasetInfo, Density, Generated, NamedShape};
use wiresum_data::{Bits, IndexBase, Source};
use wiresum_trainer::model::{Files, TrainingTask};
use wiresum_trainer::{Communicator, Family, Input, Parallel, Settings};

use crate::data_options::CsvOptions;
use crate::failure::Failure;
use crate::train::{TrainOptions, Worker, refuse_pipe};

const DATA: &str = "The data";

#[derive(Args)]
pub(super) struct DataOptions {
    /// A file to train on, as for `wiresum train`, in place of --shape
    #[arg(required_unless_present = "shape", conflicts_with_all = ["shape", "density"])]
    data: Option<PathBuf>,
    /// Generate data of these sizes, or with the size and density of gisette, real-sim, rcv1 or avazu
    #[arg(long, value_name = "ROWSxFEATURES,...", value_delimiter = ',', help_heading = DATA)]
    shape: Vec<NamedShape>,
    /// The share of values that are not zero; below 1 the sparse kernel runs [default: 1]
    #[arg(long, value_name = "D", allow_hyphen_values = true, help_heading = DATA)]
    density: Option<Density>,
    /// The label column of a CSV file: a name, a number from 1, or `last`
    #[arg(long, value_name = "COLUMN", conflicts_with = "shape", help_heading = DATA)]
    label: Option<String>,
    /// The labels of an IDX or .npy file
    #[arg(long, value_name = "FILE", conflicts_with = "shape", help_heading = DATA)]
    labels: Option<PathBuf>,
    /// The first feature's index in a LIBSVM file
    #[arg(long, value_name = "0|1", conflicts_with = "shape", help_heading = DATA)]
    index_base: Option<IndexBase>,
    #[command(flatten)]
    csv: CsvOptions,
}

pub(super) enum Data {
    Generated(NamedShape),
    File(Source),
}

pub(super) enum Loaded {
    Generated(Box<Generated>),
    File(Box<TrainingTask>),
}

impl DataOptions {
    pub(super) fn sets(&self) -> Vec<Data> {
        let file = self.data.iter().map(|path| {
            let mut source = Source::new(path);
            source.label_column = self.label.clone();
            source.labels = self.labels.clone();
            source.index_base = self.index_base;
            source.dialect = self.csv.dialect();
            Data::File(source)
        });
        let shapes = self.shape.iter().cloned().map(|mut shape| {
            shape.density = self.density.unwrap_or(shape.density);
            Data::Generated(shape)
        });
        file.chain(shapes).collect()
    }
}

impl Data {
    /// Every run reads a file anew.
    pub(super) fn check(&self) -> Result<(), Failure> {
        match self {
            Data::File(source) => {
                let mut paths = [&source.path].into_iter().chain(&source.labels);
                paths.try_for_each(|path| refuse_pipe(path))
            }
            Data::Generated(_) => Ok(()),
        }
    }

    /// Loads this worker's part, and adds the class weights to `settings`.
    pub(super) fn load(
        &self,
        worker: &mut Worker,
        options: &TrainOptions,
        settings: &mut Settings,
    ) -> Result<Loaded, Failure> {
        let loaded = self.part(worker, settings, options.parallel, options.bits)?;
        if let Some(weights) = &options.class_weight {
            settings.class_weights = Some(match &loaded {
                Loaded::Generated(data) => {
                    weights.resolve(&data.classes(), data.input().targets)?
                }
                Loaded::File(job) => job.class_weights(weights)?,
            });
        }
        Ok(loaded)
    }

    /// All of it, at full precision.
    pub(super) fn whole(&self, family: Family) -> Result<Loaded, Failure> {
        let (mut worker, settings) = (Worker::alone(), Settings::new(family));
        self.part(&mut worker, &settings, Parallel::Model, Bits::FULL)
    }

    /// Its description, and all of it if the launcher is to `keep` it.
    pub(super) fn inspect(
        &self,
        family: Family,
        keep: bool,
    ) -> Result<(DatasetInfo, Option<Loaded>), Failure> {
        match self {
            Data::Generated(shape) => {
                let whole = keep.then(|| self.whole(family));
                Ok((shape.dataset(), whole.transpose()?))
            }
            Data::File(source) => {
                let note = |note| tracing::info!("{note}");
                let files = Files::new(source.clone());
                let job = TrainingTask::load(&mut Worker::alone(), &files, family, note)?;
                let dataset = DatasetInfo {
                    name: source.path.to_string_lossy().into(),
                    generated: false,
                    rows: job.input().targets.rows(),
                    features: job.features(),
                    nonzeros: job.nonzeros(),
                };
                Ok((dataset, keep.then(|| Loaded::File(job.into()))))
            }
        }
    }

    fn part(
        &self,
        worker: &mut Worker,
        settings: &Settings,
        parallel: Parallel,
        bits: Bits,
    ) -> Result<Loaded, Failure> {
        let family = settings.family;
        match self {
            Data::Generated(NamedShape { shape, density, .. }) => {
                let rank_of = (worker.rank(), worker.world_size());
                let data = Generated::new(*shape, *density, bits, family, parallel, rank_of);
                Ok(Loaded::Generated(data?.into()))
            }
            Data::File(source) => {
                let mut files = Files::new(source.clone());
                files.parallel = parallel;
                files.data.bits = bits;
                let job = TrainingTask::load(worker, &files, family, drop)?;
                Ok(Loaded::File(job.into()))
            }
        }
    }
}

impl Loaded {
    pub(super) fn input(&self) -> Input<'_> {
        match self {
            Loaded::Generated(data) => data.input(),
            Loaded::File(job) => job.input(),
        }
    }
}
