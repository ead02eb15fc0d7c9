//! How well a model does on a labelled file. The definitions are scikit-learn's.

use std::ops::ControlFlow;

use wiresum_data::{DataFile, Label, Labels, Survey};

use super::evaluate::match_classes;
use super::predict::{Model, class_of, log_probabilities, value_of};
use super::scores::Scorer;
use crate::memory::room_for;
use crate::{Error, Family};

/// The figures of a model on a file. Those that the model or the file does not define are `None`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Metrics {
    /// The rows of the file.
    pub rows: usize,
    /// The figures of the whole file, by name.
    pub overall: Vec<(&'static str, Option<f64>)>,
    /// Those of each class against the rest. Empty for regression.
    pub classes: Vec<ClassMetrics>,
}

/// The figures of one class against the rest. A share of nothing counts as 0.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClassMetrics {
    /// Its label.
    pub label: Label,
    /// The rows that have it.
    pub rows: usize,
    /// The share of its predictions that are right.
    pub precision: f64,
    /// The share of its rows that are found.
    pub recall: f64,
    /// The harmonic mean of the two.
    pub f1: f64,
    /// The area under the ROC curve, unless all rows or none have this class.
    pub auc: Option<f64>,
}

#[derive(Clone, Copy, Default)]
struct ClassCounts {
    actual: usize,
    predicted: usize,
    right: usize,
}

impl Model {
    /// Scores the model on `file`, which must have been opened for its [`schema`](Self::schema).
    ///
    /// `note` gets what the user should hear of, such as labels that the model does not know.
    pub fn metrics(
        &self,
        file: &mut DataFile,
        mut note: impl FnMut(String),
    ) -> Result<Metrics, Error> {
        self.check_lined_up(file)?;
        let surveyed = file.survey();
        file.take_notes().for_each(&mut note);
        let (survey, labels) = surveyed?;
        if self.family().is_classifier() {
            self.of_classes(file, &survey, &labels, &mut note)
        } else {
            self.of_values(file, &survey, &labels)
        }
    }

    fn replay(
        &self,
        file: &DataFile,
        survey: &Survey,
        mut on_row: impl FnMut(&mut [f64]),
    ) -> Result<(), Error> {
        let model = self.coefficients();
        let mut scorer = Scorer::new(&model.weights, model.bias.len(), |products| {
            on_row(products);
            ControlFlow::Continue(())
        });
        Ok(file.replay(survey, 0..self.schema().features, &mut scorer)?)
    }

    fn of_values(
        &self,
        file: &DataFile,
        survey: &Survey,
        labels: &Labels,
    ) -> Result<Metrics, Error> {
        let (rows, bias) = (labels.rows() as f64, &self.coefficients().bias);
        let mean = labels.values()?.sum::<f64>() / rows;
        let variance = labels.values()?.map(|y| (y - mean).powi(2)).sum::<f64>() / rows;
        let first = labels.values()?.next();
        let varies = labels.values()?.any(|y| Some(y) != first);
        let (mut actual, [mut squares, mut sizes, mut deviance]) = (labels.values()?, [0.0; 3]);
        self.replay(file, survey, |products| {
            let y = actual.next().unwrap_or(f64::NAN);
            let value = value_of(self.family(), products, bias);
            squares += (y - value).powi(2) / rows;
            sizes += (y - value).abs() / rows;
            let score = products[0] + bias[0];
            let surprise = if y == 0.0 { 0.0 } else { y * (y.ln() - score) };
            deviance += 2.0 * (surprise - y + value) / rows;
        })?;
        let mut overall = vec![
            ("rmse", Some(squares.sqrt())),
            ("mae", Some(sizes)),
            ("r2", varies.then(|| 1.0 - squares / variance)),
        ];
        if self.family() == Family::Poisson {
            // A negative label has no logarithm.
            overall.push((
                "poisson_deviance",
                Some(deviance).filter(|sum| !sum.is_nan()),
            ));
        }
        Ok(Metrics {
            rows: labels.rows(),
            overall,
            classes: Vec::new(),
        })
    }

    fn of_classes(
        &self,
        file: &DataFile,
        survey: &Survey,
        labels: &Labels,
        note: &mut dyn FnMut(String),
    ) -> Result<Metrics, Error> {
        let ours = match_classes(labels, self.description(), note)?;
        let of_row = labels.classes().map_or(&[][..], |(_, of_row)| of_row);
        let actual = || of_row.iter().map(|&label| ours[usize::from(label)]);
        let (rows, count, bias) = (
            labels.rows(),
            self.classes().len(),
            &self.coefficients().bias,
        );
        let mut tallies = vec![ClassCounts::default(); count];
        let mut confidences = room_for(rows * count, "scores")?;
        let (mut expected, mut logs, mut surprise) = (actual(), vec![0.0; count], 0.0);
        self.replay(file, survey, |products| {
            let predicted = class_of(products, bias);
            log_probabilities(products, bias, &mut logs);
            tallies[predicted].predicted += 1;
            if let Some(class) = expected.next().flatten() {
                tallies[class].actual += 1;
                tallies[class].right += usize::from(class == predicted);
                surprise -= logs[class];
            }
            match *products {
                // Scores keep apart what would be the same probability after rounding.
                [product] => confidences.extend([-product, product]),
                _ => confidences.extend(&logs),
            }
        })?;

        let mut ranked = room_for(rows, "scores")?;
        let class = |(at, (tally, label)): (usize, (&ClassCounts, &Label))| {
            ranked.clear();
            let own = confidences[at..].iter().step_by(count).copied();
            ranked.extend(own.zip(actual().map(|class| class == Some(at))));
            ClassMetrics {
                label: label.clone(),
                rows: tally.actual,
                precision: share(tally.right, tally.predicted),
                recall: share(tally.right, tally.actual),
                f1: share(2 * tally.right, tally.actual + tally.predicted),
                auc: auc(&mut ranked),
            }
        };
        let classes = tallies.iter().zip(self.classes()).enumerate();
        let classes: Vec<_> = classes.map(class).collect();
        // Two classes are summed up by the larger label, and more by the mean of those that occur.
        let counts = |at: usize| match count {
            2 => at == 1,
            _ => tallies[at].actual + tallies[at].predicted > 0,
        };
        let mean = |figure: fn(&ClassMetrics) -> Option<f64>| {
            let counted = (0..count).filter(|&at| counts(at));
            let figures: Vec<_> = counted.filter_map(|at| figure(&classes[at])).collect();
            (!figures.is_empty()).then(|| figures.iter().sum::<f64>() / figures.len() as f64)
        };
        let total = |part: fn(&ClassCounts) -> usize| tallies.iter().map(part).sum::<usize>();
        let log_loss = surprise / total(|tally| tally.actual) as f64;
        let overall = vec![
            ("accuracy", Some(share(total(|tally| tally.right), rows))),
            ("log_loss", self.has_probabilities().then_some(log_loss)),
            ("auc", mean(|class| class.auc)),
            ("precision", mean(|class| Some(class.precision))),
            ("recall", mean(|class| Some(class.recall))),
            ("f1", mean(|class| Some(class.f1))),
        ];
        if classes.iter().all(|class| class.auc.is_none()) {
            let path = file.path().display();
            note(format!(
                "{path}: all rows have one label, so there is no AUC"
            ));
        }
        Ok(Metrics {
            rows,
            overall,
            classes,
        })
    }
}

fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The chance that a positive row scores above a negative one. A tie counts half.
fn auc(rows: &mut [(f64, bool)]) -> Option<f64> {
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut negatives, mut half_wins) = (0_u128, 0);
    for tied in rows.chunk_by(|a, b| a.0 == b.0) {
        let positives = tied.iter().filter(|(_, positive)| *positive).count() as u128;
        let others = tied.len() as u128 - positives;
        half_wins += positives * (2 * negatives + others);
        negatives += others;
    }
    let pairs = negatives * (rows.len() as u128 - negatives);
    (pairs > 0).then(|| half_wins as f64 / (2 * pairs) as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn auc_is_the_share_of_pairs_in_the_right_order_with_ties_as_halves() {
        let mut random = fastrand::Rng::with_seed(1);
        let scores = [-2.0, -0.0, 0.0, 0.5, 3.0];
        let row = |_| (scores[random.usize(..5)], random.bool());
        let mut rows: Vec<(f64, bool)> = (0..200).map(row).collect();
        let (mut pairs, mut wins) = (0.0, 0.0);
        for (high, _) in rows.iter().filter(|row| row.1) {
            for (low, _) in rows.iter().filter(|row| !row.1) {
                pairs += 1.0;
                wins += f64::from(high > low) + f64::from(high == low) / 2.0;
            }
        }
        assert_eq!(super::auc(&mut rows), Some(wins / pairs));
        assert_eq!(super::auc(&mut [(1.0, true), (2.0, true)]), None);
    }
}
