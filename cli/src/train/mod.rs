//! `wiresum train`.

mod advice;
mod options;
mod progress;
mod summary;
mod worker;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use wiresum_data::Source;
use wiresum_trainer::Settings;
use wiresum_trainer::model::{Checkpoint, Files, TrainingTask};

pub(crate) use self::options::TrainOptions;
pub(crate) use self::worker::Worker;
use crate::data_options::DataOptions;
use crate::failure::Failure;
use crate::placement::{Placement, Role};
use crate::relaunch::relaunch;

const FILES: &str = "Files";

const DATA: &str =
    "The data: LIBSVM, CSV, IDX or .npy, plain, .gz or .bz2, or a file from `wiresum convert`";

const EXAMPLES: &str = "\
Examples:
  wiresum train a9a --test a9a.t --output a9a.safetensors
  wiresum train visits.csv --label visits --model poisson -n 4
  sudo wiresum train images.npy --labels labels.npy --model softmax -n 4 --engine xdp";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES, mut_arg("data", |data| data.help(DATA)))]
pub(crate) struct Train {
    #[command(flatten)]
    data: DataOptions,
    /// Score the model on this file
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    test: Option<PathBuf>,
    /// The labels of an IDX or .npy test file [default: by MNIST's file names]
    #[arg(long, value_name = "FILE", requires = "test", help_heading = FILES)]
    test_labels: Option<PathBuf>,
    /// Start from this model's weights
    #[arg(long, value_name = "MODEL", help_heading = FILES)]
    init: Option<PathBuf>,
    /// Write the model here, as safetensors
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    output: Option<PathBuf>,
    /// Save the state of training here now and then, and at the end
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    checkpoint: Option<PathBuf>,
    /// Epochs between two checkpoints [default: as few as cost about 3% of the time]
    #[arg(long, value_name = "EPOCHS", requires = "checkpoint", help_heading = FILES)]
    checkpoint_every: Option<NonZeroUsize>,
    /// Go on from the checkpoint, or start afresh if there is none yet
    #[arg(long, requires = "checkpoint", help_heading = FILES)]
    resume: bool,
    #[command(flatten)]
    options: TrainOptions,
    #[command(flatten)]
    placement: Placement,
}

impl Train {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut settings = self.options.settings()?;
        let mut files = self.files();
        files.data.rounding_tolerance = Settings::rounding_tolerance(settings.l2);
        let role = self.placement.role()?;
        // A rank tries its device once it has joined, so that the others hear of a failure.
        if !matches!(role, Role::Rank(_)) {
            settings.device.probe()?;
        }
        let mut worker = match role {
            Role::Launcher(spec) => {
                files.inputs().try_for_each(|path| refuse_pipe(path))?;
                return relaunch(&spec);
            }
            Role::Alone => Worker::alone(),
            // Joining comes before loading, so that heartbeats vouch for a rank that loads slowly.
            Role::Rank(config) => Worker::join(&config)?,
        };
        let is_root = worker.is_root();
        let note = |note: String| {
            if is_root {
                tracing::info!("{note}");
            }
        };
        let job = TrainingTask::load(&mut worker, &files, settings.family, note)?;
        note(describe(&job));
        if let Some(weights) = &self.options.class_weight {
            settings.class_weights = Some(job.class_weights(weights)?);
        }
        let name = |column| job.feature_name(column);
        let (outcome, mut summary) = worker.train(&job.input(), &settings, name)?;
        job.save(&mut worker, &outcome.coefficients)?;
        summary.set_test(job.test(&mut worker, &outcome.coefficients)?);
        summary.output = self.output;
        worker.report(&summary, self.options.json)
    }

    fn files(&self) -> Files {
        let mut data = self.data.source();
        data.bits = self.options.bits;
        let mut files = Files::new(data);
        // The model knows its label column and index base, which is all that a test file needs.
        files.test = self.test.as_ref().map(|path| {
            let mut test = Source::new(path);
            test.labels = self.test_labels.clone();
            test.dialect = files.data.dialect;
            test
        });
        files.parallel = self.options.parallel;
        files.checkpoint = self.checkpoint.as_ref().map(|path| {
            let mut checkpoint = Checkpoint::new(path);
            (checkpoint.resume, checkpoint.every) = (self.resume, self.checkpoint_every);
            checkpoint
        });
        files.init = self.init.clone();
        files.output = self.output.clone();
        files
    }
}

/// Each worker of a lab opens the files for itself, and would get only a part of a pipe.
pub(crate) fn refuse_pipe(path: &Path) -> Result<(), Failure> {
    let is_stdin = ["-", "/dev/stdin", "/dev/fd/0"]
        .iter()
        .any(|name| path == Path::new(name));
    let is_stream = path
        .metadata()
        .is_ok_and(|status| !status.is_file() && !status.is_dir());
    if is_stdin || is_stream {
        return Err(Failure::usage(format!(
            "{}: with -n every worker reads the file, so it cannot be a pipe or standard input; \
             save it to a file first",
            path.display()
        )));
    }
    Ok(())
}

fn describe(job: &TrainingTask) -> String {
    let classes = match job.classes().len() {
        0 => String::new(),
        count => format!(", {count} classes"),
    };
    let (rows, features) = (job.input().targets.rows(), job.features());
    format!(
        "loaded {rows} rows, {features} features, {} non-zeros{classes}",
        job.nonzeros()
    )
}

impl From<wiresum_trainer::Error> for Failure {
    fn from(error: wiresum_trainer::Error) -> Failure {
        Failure::new(error.is_usage(), error)
    }
}
