//! Scoring a model on a test file. Each rank scores its own columns, as in training.

use std::ops::{ControlFlow, Range};

use wiresum_data::{DataFile, Label, Labels, Survey};

use super::classes::{find, list};
use super::metadata::Description;
use super::predict::{class_of, value_of};
use super::scores::Scorer;
use crate::collectives::World;
use crate::{Coefficients, Error, Family};

/// Scores that are summed over the ranks at a time.
const BLOCK: usize = 2048;

/// How well a model does on a test file.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum TestScore {
    /// Of a classifier: the share of rows that it gets right.
    Accuracy(f64),
    /// Of a regression: the root of the mean squared error.
    Rmse(f64),
}

/// A test file that has been read once, and found to fit the model.
pub(super) struct TestSet {
    file: DataFile,
    survey: Survey,
    labels: Labels,
    /// The model's class for each of this file's labels.
    classes: Vec<Option<usize>>,
}

impl TestSet {
    pub(super) fn check(
        mut file: DataFile,
        model: &Description,
        note: &mut dyn FnMut(String),
    ) -> Result<TestSet, Error> {
        let surveyed = file.survey();
        file.take_notes().for_each(&mut *note);
        let (survey, labels) = surveyed?;
        let classes = if model.family.is_classifier() {
            match_classes(&labels, model, note)?
        } else {
            labels.values().map(|_| Vec::new())?
        };
        Ok(TestSet {
            file,
            survey,
            labels,
            classes,
        })
    }

    pub(super) fn fingerprint(&self) -> u64 {
        self.survey.fingerprint()
    }

    pub(super) fn score(
        &self,
        world: &World,
        family: Family,
        columns: &Range<usize>,
        mine: &Coefficients,
    ) -> Result<TestScore, Error> {
        let rows = self.survey.rows();
        if let Some((_, of_row)) = self.labels.classes().filter(|_| family.is_classifier()) {
            let mut expected = of_row.iter().map(|&label| self.classes[usize::from(label)]);
            let mut right = 0;
            self.for_each_row(world, columns, mine, |products| {
                right += usize::from(expected.next() == Some(Some(class_of(products, &mine.bias))));
            })?;
            return Ok(TestScore::Accuracy(right as f64 / rows as f64));
        }
        let mut expected = self.labels.values()?;
        let mut squares = 0.0;
        self.for_each_row(world, columns, mine, |products| {
            let value = value_of(family, products, &mine.bias);
            squares += expected.next().map_or(0.0, |label| (label - value).powi(2));
        })?;
        Ok(TestScore::Rmse((squares / rows as f64).sqrt()))
    }

    /// Gives `on_row` each row's products with the weights of all ranks.
    fn for_each_row(
        &self,
        world: &World,
        columns: &Range<usize>,
        mine: &Coefficients,
        mut on_row: impl FnMut(&[f64]),
    ) -> Result<(), Error> {
        let outputs = mine.bias.len();
        let mut flush = |block: &mut Vec<f64>| {
            world.allreduce_f64(block)?;
            block.chunks(outputs).for_each(&mut on_row);
            block.clear();
            Ok::<(), Error>(())
        };
        let (mut block, mut flushed) = (Vec::new(), Ok(()));
        let mut scorer = Scorer::new(&mine.weights, outputs, |products| {
            block.extend_from_slice(products);
            if block.len() + outputs > BLOCK {
                flushed = flush(&mut block);
            }
            if flushed.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        self.file
            .replay(&self.survey, columns.clone(), &mut scorer)?;
        drop(scorer);
        flushed?;
        flush(&mut block)
    }
}

/// A rare class may be absent from a training file. With two classes, or none in common, the
/// files must be labelled in different ways.
pub(super) fn match_classes(
    labels: &Labels,
    model: &Description,
    note: &mut dyn FnMut(String),
) -> Result<Vec<Option<usize>>, Error> {
    let trained = list(&model.classes);
    let Some((own, _)) = labels.classes() else {
        let problem = format!("its labels are not classes like those of training: {trained}");
        return Err(Error::in_file(labels.path(), problem));
    };
    labels.check_classes()?;
    let classes: Vec<_> = own
        .iter()
        .map(|label| find(&model.classes, label))
        .collect();
    let unknown = own
        .iter()
        .zip(&classes)
        .filter(|(_, class)| class.is_none());
    let unknown: Vec<&Label> = unknown.map(|(label, _)| label).collect();
    if unknown.is_empty() {
        return Ok(classes);
    }
    // A label that may be one of ours in another spelling must not count as wrong.
    let clashes = |label: &&Label| model.classes.iter().any(|it| it.clashes_with(label));
    let tolerated = model.family == Family::Softmax
        && unknown.len() < own.len()
        && !unknown.iter().any(clashes);
    let problem = format!(
        "{}: it has labels that the training file lacks: {} (training has {trained})",
        labels.path().display(),
        list(unknown)
    );
    if !tolerated {
        return Err(Error::usage(problem));
    }
    note(format!("{problem}; those rows count as wrong"));
    Ok(classes)
}
