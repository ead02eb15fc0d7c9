//! One rank's part in training on files.

use std::ops::Range;
use std::path::PathBuf;

use wiresum_data::{DataFile, Destination, IndexBase, Label, RowShare, Shard, Source};

use super::classes::{self, ClassWeights, list};
use super::evaluate::{TestScore, TestSet};
use super::metadata::Description;
use super::read::ModelFile;
use super::write::save;
use crate::checkpoint::{Checkpoint, CheckpointStore};
use crate::collectives::{World, or_none, show_digest};
use crate::error::ensure;
use crate::{Coefficients, Communicator, Error, Family, Input, Parallel, Targets};

/// The files of a training job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Files {
    /// What to train on.
    pub data: Source,
    /// What to score the model on. Every rank reads it.
    pub test: Option<Source>,
    /// A model to start from.
    pub init: Option<PathBuf>,
    /// Where to write the model. Only that of rank 0 counts.
    pub output: Option<PathBuf>,
    /// Where to save the state of training. Only that of rank 0 counts.
    pub checkpoint: Option<Checkpoint>,
    /// Whether a rank loads some columns of the data, as by default, or some rows.
    pub parallel: Parallel,
}

impl Files {
    /// Only a file to train on.
    pub fn new(data: Source) -> Files {
        Files {
            data,
            test: None,
            init: None,
            output: None,
            checkpoint: None,
            parallel: Parallel::Model,
        }
    }

    /// Every file that is read.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.data_files().chain(&self.init)
    }

    fn data_files(&self) -> impl Iterator<Item = &PathBuf> {
        let sources = [&self.data].into_iter().chain(&self.test);
        sources.flat_map(|source| [&source.path].into_iter().chain(&source.labels))
    }
}

/// One rank's loaded data, with all that could be checked before training checked.
///
/// Every rank of a job calls the methods that take a [`Communicator`], in the same order.
pub struct TrainingTask {
    description: Description,
    shard: Shard,
    parallel: Parallel,
    targets: Targets,
    nonzeros: u64,
    fingerprint: u64,
    initial: Option<(Coefficients, u64)>,
    test: Option<TestSet>,
    destination: Option<Destination>,
    checkpoints: Option<CheckpointStore>,
}

/// What is found out without reading any file through.
struct OpenedFiles {
    data: DataFile,
    init: Option<ModelFile>,
    destination: Option<Destination>,
    checkpoints: Option<CheckpointStore>,
}

impl TrainingTask {
    /// Loads this rank's columns. If any rank fails, all give its error.
    ///
    /// `note` gets the choices that the user should hear of, such as the label column.
    pub fn load(
        communicator: &mut impl Communicator,
        files: &Files,
        family: Family,
        mut note: impl FnMut(String),
    ) -> Result<TrainingTask, Error> {
        World::with(communicator, |world| {
            TrainingTask::load_in(world, files, family, &mut note)
        })
    }

    fn load_in(
        world: &World,
        files: &Files,
        family: Family,
        note: &mut dyn FnMut(String),
    ) -> Result<TrainingTask, Error> {
        let opened = world.all_succeed(OpenedFiles::new(files, world.rank, note))?;
        let job = world.all_succeed(opened.load(files, family, world, note))?;
        let test = job
            .test
            .as_ref()
            .map(|test| show_digest(test.fingerprint()));
        world.check_equal(&[("the test file (--test)", or_none(test))])?;
        Ok(job)
    }

    /// What [`train`](crate::train) takes.
    pub fn input(&self) -> Input<'_> {
        let mut input = Input::new(&self.shard, &self.targets);
        input.checkpoints = self.checkpoints.as_ref();
        input.parallel = self.parallel;
        input.fingerprint = self.fingerprint;
        if let Some((coefficients, fingerprint)) = &self.initial {
            input.initial = Some(coefficients);
            input.initial_fingerprint = *fingerprint;
        }
        input
    }

    /// The number of features of all ranks.
    pub fn features(&self) -> usize {
        self.description.schema.features
    }

    /// How the user knows a feature: by its name, or else by its index or number.
    pub fn feature_name(&self, column: usize) -> String {
        let schema = &self.description.schema;
        match &schema.feature_names {
            Some(names) => format!("{:?}", names[column]),
            None => (column + schema.index_base as usize).to_string(),
        }
    }

    /// The number of non-zero values of all ranks.
    pub fn nonzeros(&self) -> u64 {
        self.nonzeros
    }

    /// The label of each class, in order. Empty for regression.
    pub fn classes(&self) -> &[Label] {
        &self.description.classes
    }

    /// One weight a class of this job.
    pub fn class_weights(&self, weights: &ClassWeights) -> Result<Vec<f64>, Error> {
        weights.resolve(self.classes(), &self.targets)
    }

    /// Has rank 0 write the whole model, if it has an output file. `mine` is this rank's part.
    pub fn save(
        &self,
        communicator: &mut impl Communicator,
        mine: &Coefficients,
    ) -> Result<(), Error> {
        self.check_shape(mine)?;
        let (destination, columns) = (self.destination.as_ref(), self.own_columns(communicator));
        World::with(communicator, |world| {
            match world.any(world.rank == 0 && destination.is_some())? {
                false => Ok(()),
                true => save(world, destination, &self.description, &columns, mine),
            }
        })
    }

    /// Scores the model on the test file, if there is one. `mine` is this rank's part.
    pub fn test(
        &self,
        communicator: &mut impl Communicator,
        mine: &Coefficients,
    ) -> Result<Option<TestScore>, Error> {
        self.check_shape(mine)?;
        let (family, columns) = (self.description.family, self.own_columns(communicator));
        let nothing = Coefficients {
            weights: Vec::new(),
            bias: mine.bias.clone(),
        };
        let mine = if columns.is_empty() { &nothing } else { mine };
        let score = |test: &TestSet| {
            World::with(communicator, |world| {
                test.score(world, family, &columns, mine)
            })
        };
        self.test.as_ref().map(score).transpose()
    }

    /// The columns that this rank answers for. Where all have every weight, rank 0 does for all.
    fn own_columns(&self, communicator: &impl Communicator) -> Range<usize> {
        match self.parallel {
            Parallel::Data if communicator.rank() > 0 => 0..0,
            _ => self.shard.columns.clone(),
        }
    }

    fn check_shape(&self, mine: &Coefficients) -> Result<(), Error> {
        let (outputs, columns) = (self.description.outputs(), self.shard.columns.len());
        ensure!(
            mine.bias.len() == outputs && mine.weights.len() == outputs * columns,
            "the weights are not {outputs} outputs of {columns} columns"
        );
        Ok(())
    }
}

impl OpenedFiles {
    fn new(files: &Files, rank: usize, note: &mut dyn FnMut(String)) -> Result<OpenedFiles, Error> {
        let output = files.output.as_deref().filter(|_| rank == 0);
        let destination = output
            .map(|path| Destination::check(path, "model").map_err(Error::usage))
            .transpose()?;
        for path in files.data_files() {
            // A mistyped test file should not have to wait for the training file to load.
            if path.as_os_str() != "-" {
                path.metadata()
                    .map_err(|error| Error::in_file(path, error))?;
            }
            if destination.as_ref().is_some_and(|output| output.is(path)) {
                return Err(Error::in_file(
                    path,
                    "--output would replace this data file",
                ));
            }
        }
        let checkpoint = files.checkpoint.as_ref().filter(|_| rank == 0);
        let init_and_output = files.init.as_ref().zip(destination.as_ref());
        let replaces_init = init_and_output.is_some_and(|(init, output)| output.is(init));
        let checkpoints = checkpoint
            .map(|wanted| {
                CheckpointStore::open(wanted, files.inputs(), output, replaces_init, note)
            })
            .transpose()?;
        let init = files.init.as_deref().map(ModelFile::open).transpose()?;
        let mut source = files.data.clone();
        // These rows may happen not to use the index 0 that the initial model has a weight for.
        let base = init.as_ref().map(|init| init.description.schema.index_base);
        source.index_base = source
            .index_base
            .or(base.filter(|&base| base == IndexBase::Zero));
        let mut data = DataFile::open(&source)?;
        data.take_notes().for_each(note);
        Ok(OpenedFiles {
            data,
            init,
            destination,
            checkpoints,
        })
    }

    fn load(
        mut self,
        files: &Files,
        family: Family,
        world: &World,
        note: &mut dyn FnMut(String),
    ) -> Result<TrainingTask, Error> {
        let (survey, labels) = self.data.survey()?;
        self.data.take_notes().for_each(&mut *note);
        // A doubtful class is often why the labels are refused.
        if world.rank == 0 && family.is_classifier() {
            for doubt in labels.doubts() {
                tracing::warn!("{doubt}");
            }
        }
        let (targets, classes) = classes::targets(family, &labels)?;
        drop(labels);
        let description = Description {
            family,
            classes,
            schema: survey.schema().clone(),
        };
        let columns = match files.parallel {
            Parallel::Model => survey.columns(world.rank, world.size),
            Parallel::Data => 0..survey.features(),
        };
        let initial = self.init.map(|init| {
            check_initial(&init, &description, self.data.has_fixed_width())?;
            init.read(&columns)
        });
        let initial = initial.transpose()?;
        let test = files.test.as_ref().map(|source| {
            TestSet::check(
                DataFile::open_for(source, &description.schema)?,
                &description,
                note,
            )
        });
        let test = test.transpose()?;
        Ok(TrainingTask {
            shard: match files.parallel {
                Parallel::Model => self.data.shard(&survey, columns)?,
                Parallel::Data => self
                    .data
                    .shard_of_rows(&survey, RowShare::new(world.rank, world.size))?,
            },
            parallel: files.parallel,
            nonzeros: survey.nonzeros(),
            fingerprint: survey.fingerprint(),
            destination: self.destination,
            checkpoints: self.checkpoints,
            description,
            targets,
            initial,
            test,
        })
    }
}

/// Sparse files differ in their highest index by chance, so only a fixed width has to match.
fn check_initial(init: &ModelFile, new: &Description, fixed_width: bool) -> Result<(), Error> {
    let old = &init.description;
    let refuse = |what: &str, old: &dyn std::fmt::Display, new: &dyn std::fmt::Display| {
        let problem = format!("--init has {what} {old}, but this run has {new}");
        Err(Error::in_file(&init.path, problem))
    };
    let same_classes = old.classes.len() == new.classes.len()
        && old
            .classes
            .iter()
            .zip(&new.classes)
            .all(|(a, b)| a.same_as(b));
    let names = |description: &'_ Description| description.schema.feature_names.clone();
    let renamed = names(old)
        .into_iter()
        .flatten()
        .zip(names(new).into_iter().flatten());
    let mut renamed = renamed.filter(|(old, new)| old.to_lowercase() != new.to_lowercase());
    if old.family != new.family {
        refuse(
            "the model",
            &old.family,
            &format!("{}; give --model {}", new.family, old.family),
        )
    } else if !same_classes {
        refuse("the labels", &list(&old.classes), &list(&new.classes))
    } else if fixed_width && old.schema.features != new.schema.features {
        refuse(
            "a feature count of",
            &old.schema.features,
            &new.schema.features,
        )
    } else if !fixed_width && old.schema.index_base != new.schema.index_base {
        refuse(
            "the index base",
            &old.schema.index_base,
            &new.schema.index_base,
        )
    } else if let Some((old, new)) = renamed.next() {
        refuse(
            "the column",
            &format!("{old:?}"),
            &format!("{new:?} in its place"),
        )
    } else {
        Ok(())
    }
}
