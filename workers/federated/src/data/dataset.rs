//! A client's file, which has been checked but not loaded.

use wiresum_data::{DataFile, Label, Labels, Source, Survey, quoted};
use wiresum_trainer::Family;
use wiresum_trainer::model::{find_class, list_labels};

use super::rows::load;
use super::{Partition, Rows};
use crate::config::{Columns, Configuration, DatasetInfo};
use crate::error::ensure_usage;
use crate::{Error, TrainingPlan};

pub struct LocalDataset {
    file: DataFile,
    survey: Survey,
    labels: Labels,
    /// Which of the file's rows it holds.
    held: Vec<bool>,
    /// If the label column is a guess, the refusal that asks for its name.
    guessed: Option<Error>,
}

impl LocalDataset {
    /// Reads a file through once.
    pub fn open(source: &Source) -> Result<LocalDataset, Error> {
        LocalDataset::survey(DataFile::open(source)?)
    }

    /// As [`open`](Self::open), for a file whose classes will be told to others. They are never
    /// taken from a column that was only guessed to be the label.
    pub fn open_private(source: &Source) -> Result<LocalDataset, Error> {
        let mut strict = source.clone();
        strict.guess_label = false;
        match DataFile::open(&strict) {
            Ok(file) => LocalDataset::survey(file),
            Err(refusal) if source.path.is_file() => Ok(LocalDataset {
                guessed: Some(refusal.into()),
                ..LocalDataset::open(source)?
            }),
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn survey(mut file: DataFile) -> Result<LocalDataset, Error> {
        let surveyed = file.survey();
        file.take_notes().for_each(|note| tracing::info!("{note}"));
        let (survey, labels) = surveyed?;
        Ok(LocalDataset {
            held: vec![true; survey.rows()],
            file,
            survey,
            labels,
            guessed: None,
        })
    }

    /// Keeps the rows of one of the plan's clients.
    pub(crate) fn keep_partition(
        &mut self,
        partition: Partition,
        plan: &TrainingPlan,
        client: usize,
    ) -> Result<(), Error> {
        let (keys, are_classes) = (self.keys(plan.model)?, plan.model.is_classifier());
        let assigned = partition.assign(&keys, are_classes, plan.clients, plan.seed)?;
        self.held = Vec::from_iter(assigned.iter().map(|&id| usize::from(id) == client));
        Ok(())
    }

    /// Each row's value, or its place among the file's own labels.
    fn keys(&self, family: Family) -> Result<Vec<f64>, Error> {
        if family.is_classifier() {
            let classes = self.classes(family)?.1;
            return Ok(classes.iter().map(|&class| class.into()).collect());
        }
        let values: Vec<f64> = self.labels.values()?.collect();
        let negative = values.iter().position(|&value| value < 0.0);
        match negative.filter(|_| family == Family::Poisson) {
            Some(row) => Err(self.refusal(format!(
                "row {} has the negative label {}, but the poisson model takes counts from 0 up",
                row + 1,
                values[row]
            ))),
            None => Ok(values),
        }
    }

    fn classes(&self, family: Family) -> Result<(&[Label], &[u16]), Error> {
        self.labels.check_classes()?;
        self.labels.classes().ok_or_else(|| {
            self.refusal(format!(
                "the {family} model takes classes, but there are over 65536 different labels"
            ))
        })
    }

    fn refusal(&self, problem: String) -> Error {
        Error::usage(format!("{}: {problem}", self.labels.path().display()))
    }

    fn columns(&self) -> Columns {
        Columns::of(self.survey.schema(), !self.file.has_fixed_width())
    }

    /// Refuses labels that `family` cannot take, whatever the other clients have.
    pub(crate) fn info(&self, family: Family) -> Result<DatasetInfo, Error> {
        let (keys, mut labels) = (self.keys(family)?, Vec::<&Label>::new());
        if family.is_classifier() {
            let classes = self.classes(family)?.0;
            let mut used = vec![false; classes.len()];
            for (&key, _) in keys.iter().zip(&self.held).filter(|(_, held)| **held) {
                used[key as usize] = true;
            }
            labels.extend(
                (classes.iter().zip(used)).filter_map(|(label, used)| used.then_some(label)),
            );
            if let Some(refusal) = &self.guessed {
                // The two usual pairs say nothing of any row.
                let numbers: Vec<_> = labels.iter().map(|label| label.number()).collect();
                ensure_usage!(
                    matches!(numbers[..], [Some(0.0 | -1.0), Some(1.0)]),
                    "the labels are told to the other parties, so their column is not guessed: \
                     {refusal}"
                );
            }
            // Checked here, so that a column of measurements is never sent off as a list of labels.
            let most = match family {
                Family::Softmax => 1000.max(keys.len() / 2),
                _ => 2,
            };
            if labels.len() > most {
                return Err(self.refusal(format!(
                    "{} different labels ({}) are too many for the {family} model; choose another \
                     --model, or another label column",
                    labels.len(),
                    list_labels(labels)
                )));
            }
        }
        Ok(DatasetInfo {
            rows: self.held.iter().filter(|&&held| held).count(),
            columns: self.columns(),
            labels: labels.iter().map(|label| label.text().to_owned()).collect(),
        })
    }

    /// Loads its rows. A column that the file lacks is 0 in all of them.
    pub(crate) fn load(&self, config: &Configuration) -> Result<Rows, Error> {
        let places = Option::<Vec<_>>::from_iter(config.columns.places(&self.columns()));
        let foreign =
            |what| self.refusal(format!("it has {what} that the federation's model lacks"));
        let places = places.ok_or_else(|| foreign("columns"))?;
        if let Some(names) = &config.columns.names
            && names.len() > places.len()
        {
            let mut lacking = vec![true; names.len()];
            places.iter().for_each(|&place| lacking[place] = false);
            let shown = names.iter().zip(lacking).filter(|(_, lacks)| *lacks);
            let shown: Vec<_> = shown.take(10).map(|(name, _)| quoted(name)).collect();
            tracing::warn!(
                "{} lacks {} of the other clients' columns, which count as 0 here: {}",
                self.file.path().display(),
                names.len() - places.len(),
                shown.join(", ")
            );
        }
        let targets = self.targets(config)?;
        if (targets.iter().zip(&self.held)).any(|(target, &held)| held && target.is_none()) {
            return Err(foreign("labels"));
        }
        let features = config.columns.features;
        load(&self.file, &self.survey, &targets, &places, features)
    }

    /// Loads the test file, if there is one, and counts its rows. Those of a class that no client
    /// has are left out.
    pub(crate) fn load_test(
        source: &Option<Source>,
        config: &Configuration,
    ) -> Result<Option<(Rows, usize)>, Error> {
        let Some(source) = source else {
            return Ok(None);
        };
        let test = LocalDataset::survey(DataFile::open_for(source, &config.columns.schema())?)?;
        let (targets, rows) = (test.targets(config)?, test.held.len());
        let unknown = targets.iter().filter(|target| target.is_none()).count();
        if unknown > 0 {
            let problem = test.refusal(format!(
                "{unknown} rows have labels that no client has (they have {})",
                list_labels(&config.labels())
            ));
            if unknown == rows || config.plan.model != Family::Softmax {
                return Err(problem);
            }
            tracing::warn!("{problem}; those rows count as wrong");
        }
        let places: Vec<_> = (0..config.columns.features).collect();
        let loaded = load(&test.file, &test.survey, &targets, &places, places.len())?;
        Ok(Some((loaded, rows)))
    }

    /// `None` for a row that is not held, or whose class is not the federation's.
    fn targets(&self, config: &Configuration) -> Result<Vec<Option<f64>>, Error> {
        let (family, agreed) = (config.plan.model, config.labels());
        let mut classes = Vec::new();
        if family.is_classifier() {
            let own = self.classes(family)?.0;
            classes.extend(own.iter().map(|label| find_class(&agreed, label)));
        }
        let target = |(key, &held): (f64, &bool)| match family.is_classifier() {
            _ if !held => None,
            true => classes[key as usize].map(|class| class as f64),
            false => Some(key),
        };
        let keys = self.keys(family)?.into_iter();
        Ok(keys.zip(&self.held).map(target).collect())
    }
}
