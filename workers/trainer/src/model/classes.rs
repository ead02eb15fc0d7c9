//! Turning a file's labels into a family's targets.

use std::str::FromStr;

use wiresum_data::{Label, Labels, quoted};

use crate::memory::room_for;
use crate::{Error, Family, Targets};

/// Past this many classes, labels that hardly repeat are taken for a mistake.
const MANY_CLASSES: usize = 1000;

/// The targets of all rows, and the label of each class (none for regression).
pub(super) fn targets(family: Family, labels: &Labels) -> Result<(Targets, Vec<Label>), Error> {
    if !family.is_classifier() {
        return Ok((values(family, labels)?, Vec::new()));
    }
    let refuse = |problem: String| Err(Error::in_file(labels.path(), problem));
    let Some((classes, rows)) = labels.classes() else {
        return refuse(format!(
            "the {family} model takes classes, but there are over 65536 different labels; to \
             predict a number, use --model linear or poisson"
        ));
    };
    labels.check_classes()?;
    let (count, listed) = (classes.len(), list(classes));
    let numbers = classes.iter().all(|label| label.number().is_some());
    let regression = if numbers {
        ", or --model linear or poisson to predict a number"
    } else {
        ""
    };
    if count == 1 {
        return refuse(format!(
            "every row has the label {listed}, but the {family} model needs two classes"
        ));
    } else if count > 2 && family != Family::Softmax {
        return refuse(format!(
            "the {family} model takes two classes, but there are {count} labels: {listed}; use \
             --model softmax{regression}"
        ));
    } else if count > MANY_CLASSES && 2 * count > rows.len() {
        return refuse(format!(
            "{} rows have {count} different labels ({listed}), too many to be classes; choose \
             another label column{regression}",
            rows.len()
        ));
    }
    let mut of_row = room_for(rows.len(), "labels")?;
    of_row.extend(rows.iter().map(|&class| u32::from(class)));
    Ok((Targets::Classes { of_row, count }, classes.to_vec()))
}

fn values(family: Family, labels: &Labels) -> Result<Targets, Error> {
    let mut values = room_for(labels.rows(), "labels")?;
    values.extend(labels.values()?);
    match values.iter().position(|&value| value < 0.0) {
        Some(row) if family == Family::Poisson => Err(Error::in_file(
            labels.path(),
            format!(
                "row {} has the negative label {}, but the poisson model takes counts from 0 up; \
                 use --model linear for other numbers",
                row + 1,
                values[row]
            ),
        )),
        _ => Ok(Targets::Values(values)),
    }
}

/// The first few labels, for a message.
pub fn list<'a>(labels: impl IntoIterator<Item = &'a Label>) -> String {
    const SHOWN: usize = 10;
    let spell = |label: &Label| match label.number() {
        Some(_) => label.text().to_owned(),
        None => quoted(label.text()),
    };
    let mut spelled: Vec<String> = labels.into_iter().take(SHOWN + 1).map(spell).collect();
    if let Some(more) = spelled.get_mut(SHOWN) {
        *more = "...".into();
    }
    spelled.join(", ")
}

/// The class that `label` names. Its own spelling comes before another of the same number.
pub fn find(classes: &[Label], label: &Label) -> Option<usize> {
    let exact = classes
        .iter()
        .position(|class| class.text() == label.text());
    exact.or_else(|| classes.iter().position(|class| class.same_as(label)))
}

/// How much each class counts in the objective: `balanced`, or pairs such as `spam:5,ham:1`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ClassWeights {
    /// `rows / (classes × rows of the class)`, so that all classes count alike in total.
    Balanced,
    /// These weights, and 1 for the other classes.
    ByLabel(Vec<(Label, f64)>),
}

impl FromStr for ClassWeights {
    type Err = Error;

    fn from_str(text: &str) -> Result<ClassWeights, Error> {
        if text == "balanced" {
            return Ok(ClassWeights::Balanced);
        }
        let pair = |pair: &str| {
            let (label, weight) = pair.rsplit_once(':')?;
            let weight = weight.trim().parse().ok();
            let weight = weight.filter(|weight| (0.0..f64::INFINITY).contains(weight))?;
            Some((Label::new(label.trim()), weight))
        };
        let pairs: Option<_> = text.split(',').map(pair).collect();
        pairs.map(ClassWeights::ByLabel).ok_or_else(|| {
            Error::usage(
                "give `balanced`, or LABEL:WEIGHT pairs such as 1:5,-1:1, with weights from 0 up",
            )
        })
    }
}

impl ClassWeights {
    /// One weight a class, for [`Settings::class_weights`](crate::Settings::class_weights).
    pub fn resolve(&self, classes: &[Label], targets: &Targets) -> Result<Vec<f64>, Error> {
        let Targets::Classes { of_row, count } = targets else {
            return Err(Error::usage(
                "--class-weight is for the logistic, svm and softmax models; leave it out",
            ));
        };
        match self {
            ClassWeights::Balanced => Ok(balanced(of_row, *count)),
            ClassWeights::ByLabel(pairs) => by_label(pairs, classes),
        }
    }
}

fn balanced(of_row: &[u32], count: usize) -> Vec<f64> {
    let mut sizes = vec![0usize; count];
    for &class in of_row {
        sizes[class as usize] += 1;
    }
    let weight = |&size: &usize| of_row.len() as f64 / (count * size.max(1)) as f64;
    sizes.iter().map(weight).collect()
}

fn by_label(pairs: &[(Label, f64)], classes: &[Label]) -> Result<Vec<f64>, Error> {
    let mut weights = vec![None; classes.len()];
    for (label, weight) in pairs {
        let problem = match find(classes, label) {
            Some(class) if weights[class].replace(*weight).is_none() => continue,
            Some(_) => " twice".into(),
            None => format!(", but the labels are {}", list(classes)),
        };
        let label = list([label]);
        return Err(Error::usage(format!(
            "--class-weight names {label}{problem}"
        )));
    }
    Ok(weights.iter().map(|weight| weight.unwrap_or(1.0)).collect())
}
