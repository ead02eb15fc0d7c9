//! An open data file, and the passes over it.

mod load;

use std::any::Any;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::bits::Bits;
use crate::error::{Error, Fault, refuse};
use crate::formats::converted::Converted;
use crate::formats::{self, OpenRequest, Pass, Reader};
use crate::input::Input;
use crate::labels::{Labels, LabelsBuilder};
use crate::labels_file;
use crate::limits::MAX_ROWS;
use crate::matrix::Shard;
use crate::row_partition::RowShare;
use crate::sink::RowSink;
use crate::source::{IndexBase, Schema, Source};
use crate::stats::{Survey, SurveySink};

/// A data file whose format is known.
///
/// ```no_run
/// # use wiresum_data::{DataFile, Source};
/// let mut file = DataFile::open(&Source::new("a9a"))?;
/// let (survey, labels) = file.survey()?;
/// let shard = file.shard(&survey, survey.columns(0, 4))?;
/// assert_eq!(shard.rows, labels.rows());
/// # Ok::<(), wiresum_data::Error>(())
/// ```
pub struct DataFile {
    source: Source,
    input: Input,
    reader: Box<dyn Reader>,
    /// The columns of the model that this file is lined up with.
    model: Option<Schema>,
    notes: Vec<String>,
}

impl DataFile {
    /// Opens a file to train on: its own columns become the model's.
    pub fn open(source: &Source) -> Result<DataFile, Error> {
        DataFile::open_with(source, None)
    }

    /// Opens a file to test or predict on: its columns are lined up with those of `model`.
    pub fn open_for(source: &Source, model: &Schema) -> Result<DataFile, Error> {
        DataFile::open_with(source, Some(model))
    }

    fn open_with(source: &Source, model: Option<&Schema>) -> Result<DataFile, Error> {
        let mut notes = Vec::new();
        let opened = Input::open(&source.path).and_then(|input| {
            let reader = formats::open(&mut OpenRequest {
                input: &input,
                source,
                model,
                notes: &mut notes,
            })?;
            Ok((input, reader))
        });
        let (input, reader) = opened.map_err(|fault| fault.in_file(&source.path))?;
        Ok(DataFile {
            source: source.clone(),
            input,
            reader,
            model: model.cloned(),
            notes,
        })
    }

    /// The choices made since the last call that the user should hear of, such as the label column.
    pub fn take_notes(&mut self) -> impl Iterator<Item = String> {
        let path = self.source.path.display();
        let notes = self.notes.drain(..);
        notes.map(move |note| format!("{path}: {note}"))
    }

    /// The file's name, as the user gave it.
    pub fn path(&self) -> &Path {
        &self.source.path
    }

    /// Whether it was opened for `model`.
    pub fn is_lined_up_with(&self, model: &Schema) -> bool {
        self.model.as_ref() == Some(model)
    }

    /// Whether every row has a value for every column, as against naming the columns it uses.
    pub fn has_fixed_width(&self) -> bool {
        self.reader.has_fixed_width()
    }

    /// The first pass: checks every value, and reads the labels.
    pub fn survey(&mut self) -> Result<(Survey, Labels), Error> {
        let labels_file = self.labels_file().map_err(|fault| self.error(fault))?;
        let (survey, labels) = match self.converted() {
            Some(stored) if stored.is_as_surveyed() => {
                (stored.survey(), stored.labels(self.path()))
            }
            Some(stored) => {
                let survey = self.count(None, stored.content()[1]);
                (
                    survey.map_err(|fault| self.error(fault))?,
                    stored.labels(self.path()),
                )
            }
            None => self.read_through(labels_file)?,
        };
        if labels.rows() != survey.rows {
            return Err(self.error(Fault::Invalid(format!(
                "it has {} rows, but {} has {} labels",
                survey.rows,
                labels.path().display(),
                labels.rows()
            ))));
        }
        if self.source.bits != Bits::FULL && !survey.is_dense() {
            let note = "the data is sparse, so --bits rounds its non-zeros but saves no time";
            self.notes.push(note.into());
        }
        Ok((survey, labels))
    }

    /// The second pass: loads some columns, usually those of [`Survey::columns`].
    pub fn shard(&self, survey: &Survey, columns: Range<usize>) -> Result<Shard, Error> {
        self.load(survey, RowShare::ALL, columns)
    }

    /// The second pass for data parallelism: loads every column of some rows.
    pub fn shard_of_rows(&self, survey: &Survey, share: RowShare) -> Result<Shard, Error> {
        self.load(survey, share, 0..survey.features())
    }

    /// Gives `sink` some columns of every row of a surveyed file, until it asks to stop.
    pub fn replay(
        &self,
        survey: &Survey,
        columns: Range<usize>,
        sink: &mut dyn RowSink,
    ) -> Result<(), Error> {
        match self.pass(&mut Pass::new(survey.as_read(&columns), sink, None)) {
            Err(Fault::Stopped) => Ok(()),
            content => self.check_unchanged(survey, content),
        }
    }

    /// Gives `sink` every row, in one pass that needs no labels, until it asks to stop. An
    /// empty row is an error, since leaving it out would shift the others.
    pub fn stream(&self, sink: &mut dyn RowSink) -> Result<(), Error> {
        let mut pass = Pass::new(self.all_columns(), sink, None);
        pass.is_positional = true;
        match self.pass(&mut pass) {
            Ok(_) | Err(Fault::Stopped) => Ok(()),
            Err(fault) => Err(self.error(fault)),
        }
    }

    fn read_through(&self, labels_file: Option<PathBuf>) -> Result<(Survey, Labels), Error> {
        let mut labels = LabelsBuilder::new();
        let labels_content = match &labels_file {
            Some(path) => labels_file::read(path, self.source.dialect.decimal, &mut labels)
                .map_err(|f| f.in_file(path))?,
            None => 0,
        };
        let survey = self.count(Some(&mut labels), labels_content);
        let survey = survey.map_err(|fault| self.error(fault))?;
        let mut labels = labels.finish(labels_file.as_ref().unwrap_or(&self.source.path))?;
        labels.is_guessed = self.reader.guessed_the_label();
        Ok((survey, labels))
    }

    /// A converted file has its survey, labels and codes ready.
    fn converted(&self) -> Option<&Converted> {
        (&*self.reader as &dyn Any).downcast_ref()
    }

    fn all_columns(&self) -> Range<usize> {
        let schema = self.model.as_ref().or(self.reader.schema());
        0..schema.map_or(usize::MAX, |schema| schema.features)
    }

    /// Reads the whole file, and gives its fingerprint.
    fn pass(&self, pass: &mut Pass) -> Result<u64, Fault> {
        let mut bytes = self.input.bytes();
        self.reader.read(&mut bytes, pass)?;
        if pass.rows() == 0 {
            refuse!("the file has no rows of data");
        }
        match self.converted() {
            Some(stored) => Ok(stored.content()[0]),
            None => Ok(bytes.fingerprint()?),
        }
    }

    fn count(
        &self,
        labels: Option<&mut LabelsBuilder>,
        labels_content: u64,
    ) -> Result<Survey, Fault> {
        let mut sink = SurveySink::default();
        let mut pass = Pass::new(self.all_columns(), &mut sink, labels);
        let content = match self.pass(&mut pass) {
            Err(Fault::Stopped) => refuse!("it has more rows than the limit of {MAX_ROWS}"),
            content => content?,
        };
        // The same bytes are other data under the other decimal mark.
        let labels_content = labels_content ^ pass.grouping.map_or(0, |mark| 1 + mark as u64);
        let (schema, origin) = match self.model.as_ref().or(self.reader.schema()) {
            Some(schema) => (schema.clone(), 0),
            None => indexed_schema(&sink, self.source.index_base),
        };
        if schema.features == 0 {
            refuse!("the rows have labels but no features");
        }
        Ok(Survey {
            rows: sink.rows,
            schema,
            histogram: sink.histogram,
            digits: sink.digits,
            origin,
            content,
            labels_content,
        })
    }

    fn labels_file(&mut self) -> Result<Option<PathBuf>, Fault> {
        match (self.reader.has_labels(), &self.source.labels) {
            (true, None) => Ok(None),
            (true, Some(path)) => refuse!(
                "this format has its labels in the file itself; leave out the labels file {}",
                path.display()
            ),
            (false, Some(path)) => Ok(Some(path.clone())),
            (false, None) => {
                let Some(path) = labels_file::beside(&self.source.path) else {
                    let test = if self.model.is_some() { "test-" } else { "" };
                    refuse!("this format holds no labels; name them with --{test}labels FILE");
                };
                self.notes.push(format!("labels from {}", path.display()));
                Ok(Some(path))
            }
        }
    }

    /// The survey accepted the file, so whatever is wrong with it now is a change.
    fn check_unchanged(&self, survey: &Survey, content: Result<u64, Fault>) -> Result<(), Error> {
        match content {
            Ok(content) if content == survey.content => Ok(()),
            Err(fault @ (Fault::Io(_) | Fault::OutOfMemory(_))) => Err(self.error(fault)),
            // The survey of a converted file reads no values, so damage shows only now.
            Err(fault @ Fault::Invalid(_)) if self.converted().is_some() => Err(self.error(fault)),
            _ => Err(self.error(Fault::Changed)),
        }
    }

    fn error(&self, fault: Fault) -> Error {
        fault.in_file(&self.source.path)
    }
}

/// The schema of a file whose rows name their columns, and the reader's number for the first.
fn indexed_schema(sink: &SurveySink, given: Option<IndexBase>) -> (Schema, usize) {
    let (index_base, origin) = match given {
        Some(base) => (base, 0),
        None if sink.uses_column_0 => (IndexBase::Zero, 0),
        None => (IndexBase::One, 1),
    };
    let schema = Schema {
        index_base,
        ..Schema::new(sink.end.saturating_sub(origin))
    };
    (schema, origin)
}
