//! The labels of a data set, in the file's own spelling.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::error::{Error, Fault, quoted};
use crate::text;

/// With more different labels than this, only their values are kept.
const MAX_DISTINCT: usize = 1 << 16;
/// The longest label, in bytes.
pub(crate) const MAX_LABEL: usize = 256;

/// A number or a word.
#[derive(Debug, Clone, PartialEq)]
pub struct Label {
    text: String,
    number: Option<f64>,
}

impl Label {
    /// The label that is spelled `text`.
    pub fn new(text: impl Into<String>) -> Label {
        let text = text.into();
        let number = value_of(text.as_bytes());
        Label { text, number }
    }

    /// How the file first spelled it.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Its value, unless it is a word.
    pub fn number(&self) -> Option<f64> {
        self.number
    }

    /// Whether both name one class, as `1`, `+1` and `1.0` do.
    pub fn same_as(&self, other: &Label) -> bool {
        let is_equal = self.compare_values(other) == Some(Ordering::Equal);
        self.text == other.text || is_equal && !self.clashes_with(other)
    }

    /// Whether both are one number, but may well be two codes, as `250.1` and `250.10` or `007` and
    /// `7` are. Only whole numbers below 100 may differ in more than a `+` or the decimal mark.
    pub fn clashes_with(&self, other: &Label) -> bool {
        let digits = |label: &Label| label.text.trim_start_matches(['+', '-']).replace(',', ".");
        let is_small_and_plain = |label: &Label| {
            let is_padded = matches!(digits(label).as_bytes(), [b'0', b'0'..=b'9', ..]);
            let is_small = |number: f64| number.fract() == 0.0 && number.abs() < 100.0;
            !is_padded && label.number.is_some_and(is_small)
        };
        self.compare_values(other) == Some(Ordering::Equal)
            && digits(self) != digits(other)
            && !(is_small_and_plain(self) && is_small_and_plain(other))
    }

    /// The order of classes: by value, or by spelling if any label of the set is a word.
    pub fn order(&self, other: &Label, as_words: bool) -> Ordering {
        match self.compare_values(other) {
            Some(order) if !as_words => order,
            _ => self.text.cmp(&other.text),
        }
    }

    fn compare_values(&self, other: &Label) -> Option<Ordering> {
        let order = self.number?.partial_cmp(&other.number?)?;
        // 64-bit identifiers can differ by less than an `f64` resolves.
        let whole = |label: &Label| label.text.parse().unwrap_or(label.number? as i128).into();
        let whole: [Option<i128>; 2] = [whole(self), whole(other)];
        Some(order.then(whole[0].cmp(&whole[1])))
    }
}

fn value_of(text: &[u8]) -> Option<f64> {
    text::number(text).or_else(|| text::comma_number(text))
}

/// One label a row.
#[derive(Debug)]
pub struct Labels {
    pub(crate) path: PathBuf,
    pub(crate) store: LabelStorage,
    /// Where the first label that is no number stands, and what it is.
    pub(crate) first_word: Option<String>,
    /// Two labels that [clash](Label::clashes_with), and were joined under the first.
    pub(crate) clash: Option<[String; 2]>,
    pub(crate) is_guessed: bool,
}

#[derive(Debug, Clone)]
pub(crate) enum LabelStorage {
    Classes {
        distinct: Vec<Label>,
        rows: Vec<u16>,
    },
    Values(Vec<f64>),
}

impl Labels {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.store.rows()
    }

    /// The file that they came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The different labels in order, and each row's place among them; `None` past 65,536.
    /// Numbers are ordered by value. If any label is a word, all are ordered by their bytes.
    pub fn classes(&self) -> Option<(&[Label], &[u16])> {
        match &self.store {
            LabelStorage::Classes { distinct, rows } => Some((distinct, rows)),
            LabelStorage::Values(_) => None,
        }
    }

    /// Refuses labels that make doubtful classes. A classifier calls this before
    /// [`classes`](Self::classes).
    pub fn check_classes(&self) -> Result<(), Error> {
        let refuse = |problem| Err(Fault::Invalid(problem).in_file(&self.path));
        if let Some([one, other]) = &self.clash {
            return refuse(format!(
                "the labels {} and {} are one number but may be two classes; spell them alike, or \
                 to keep them apart put a letter before every label",
                quoted(one),
                quoted(other)
            ));
        }
        let Some((classes, rows)) = self.classes().filter(|_| self.is_guessed) else {
            return Ok(());
        };
        let is_fraction = |label: &Label| label.number.is_some_and(|it| it.fract() != 0.0);
        let hardly_repeat = 2 * classes.len() > rows.len();
        if classes.len() >= 10 && (hardly_repeat || classes.iter().any(is_fraction)) {
            return refuse(format!(
                "the column that was taken for the label has {} different values in {} rows, which \
                 do not look like classes; name the label column with --label, or use --model \
                 linear or poisson to predict a number",
                classes.len(),
                rows.len()
            ));
        }
        Ok(())
    }

    /// Each row's value. A word among them is an error.
    pub fn values(&self) -> Result<impl ExactSizeIterator<Item = f64>, Error> {
        if let Some(word) = &self.first_word {
            let hint = if self.is_guessed {
                "; --label chooses another column"
            } else {
                ""
            };
            let problem = format!("{word} is not a number, and this model predicts numbers{hint}");
            return Err(Fault::Invalid(problem).in_file(&self.path));
        }
        Ok((0..self.rows()).map(|row| self.store.value(row)))
    }

    /// Remarks on classes that are more often slips than meant. Labels are never changed.
    pub fn doubts(&self) -> Vec<String> {
        let (Some(word), Some((distinct, rows))) = (&self.first_word, self.classes()) else {
            return Vec::new();
        };
        let mixed = distinct.iter().any(|label| label.number.is_some());
        let doubts = [
            mixed.then(|| format!("{word} is a word among numbers, and is a class of its own")),
            missing_mark(distinct, rows),
            lookalikes(distinct).or_else(|| stray(distinct, rows)),
        ];
        let in_file = |doubt| format!("{}: {doubt}", self.path.display());
        doubts.into_iter().flatten().map(in_file).collect()
    }
}

fn missing_mark(distinct: &[Label], rows: &[u16]) -> Option<String> {
    let is_mark = |label: &Label| text::is_missing_mark(label.text.as_bytes());
    let class = distinct.iter().position(is_mark)?;
    let size = rows
        .iter()
        .filter(|&&own| usize::from(own) == class)
        .count();
    Some(format!(
        "the label {} usually marks a missing value, but is a class of its own here \
         ({size} of {} rows); remove those rows if they have no label",
        quoted(&distinct[class].text),
        rows.len()
    ))
}

fn lookalikes(distinct: &[Label]) -> Option<String> {
    let mut seen = HashMap::new();
    distinct.iter().find_map(|label| {
        let plain = label
            .text
            .trim_end_matches('.')
            .to_lowercase()
            .replace([' ', '_'], "");
        let (first, second) = (
            quoted(&seen.insert(plain, label)?.text),
            quoted(&label.text),
        );
        Some(format!(
            "the labels {first} and {second} look alike, but are two classes"
        ))
    })
}

fn stray(distinct: &[Label], rows: &[u16]) -> Option<String> {
    let mut sizes = vec![0usize; distinct.len()];
    rows.iter()
        .for_each(|&class| sizes[usize::from(class)] += 1);
    let class = sizes.iter().position(|&size| size == 1)?;
    let label = quoted(&distinct[class].text);
    let others_repeat = rows.len() >= 5 * distinct.len();
    others_repeat
        .then(|| format!("only one row has the label {label}, which is a class of its own"))
}

impl LabelStorage {
    pub(crate) fn rows(&self) -> usize {
        match self {
            LabelStorage::Classes { rows, .. } => rows.len(),
            LabelStorage::Values(values) => values.len(),
        }
    }

    fn value(&self, row: usize) -> f64 {
        match self {
            LabelStorage::Classes { distinct, rows } => {
                distinct[usize::from(rows[row])].number.unwrap_or(0.0)
            }
            LabelStorage::Values(values) => values[row],
        }
    }
}

/// Gathers labels as a reader meets them.
pub(crate) struct LabelsBuilder {
    store: LabelStorage,
    spellings: HashMap<Box<[u8]>, u16>,
    first_word: Option<String>,
    first_missing: Option<String>,
}

impl LabelsBuilder {
    pub(crate) fn new() -> LabelsBuilder {
        LabelsBuilder {
            store: LabelStorage::Classes {
                distinct: Vec::new(),
                rows: Vec::new(),
            },
            spellings: HashMap::new(),
            first_word: None,
            first_missing: None,
        }
    }

    /// Adds the next row's label. `place` is where it stands, for messages.
    pub(crate) fn push(&mut self, text: &[u8], place: impl Display) -> Result<(), Fault> {
        if let LabelStorage::Classes { rows, .. } = &mut self.store
            && let Some(&class) = self.spellings.get(text)
        {
            return try_push(rows, class);
        }
        let value = self.check(text, &place)?;
        if self.spellings.len() == MAX_DISTINCT {
            self.spellings = HashMap::new();
            let mut values = Vec::new();
            values.try_reserve(self.store.rows())?;
            values.extend((0..self.store.rows()).map(|row| self.store.value(row)));
            self.store = LabelStorage::Values(values);
        }
        match (&mut self.store, &self.first_word) {
            (LabelStorage::Values(values), None) => try_push(values, value.unwrap_or(0.0)),
            (LabelStorage::Values(_), Some(word)) => Err(Fault::Invalid(format!(
                "{word} is not a number, and there are too many different labels for classes \
                 (over {MAX_DISTINCT})"
            ))),
            (LabelStorage::Classes { distinct, rows }, _) => {
                let class = distinct.len() as u16;
                distinct.push(Label::new(String::from_utf8_lossy(text)));
                self.spellings.insert(text.into(), class);
                try_push(rows, class)
            }
        }
    }

    /// Refuses what cannot be a label, and gives the value of a number.
    fn check(&mut self, text: &[u8], place: &impl Display) -> Result<Option<f64>, Fault> {
        if let Some(value) = value_of(text) {
            let unusable = || format!("the label {}", text::unusable(text, Some(value)));
            let value = text::in_range(value).ok_or_else(|| Fault::at(place, unusable()))?;
            return Ok(Some(value));
        }
        let label = format!("{place}: the label {}", quoted(text));
        let problem = match str::from_utf8(text) {
            Err(_) => "is not UTF-8; save the file as UTF-8",
            Ok("") => "is empty; fill it in or remove the row",
            Ok(word) if word.len() > MAX_LABEL => "is longer than the limit of 256 bytes",
            Ok(word) if word.contains(char::is_control) => "has a control character or line end",
            Ok(_) => {
                if text::is_missing_mark(text) {
                    self.first_missing.get_or_insert_with(|| label.clone());
                }
                self.first_word.get_or_insert(label);
                return Ok(None);
            }
        };
        Err(Fault::Invalid(format!("{label} {problem}")))
    }

    pub(crate) fn finish(mut self, path: &Path) -> Result<Labels, Error> {
        let mut clash = None;
        if let LabelStorage::Classes { distinct, rows } = &mut self.store {
            // Among words, "NA" or "none" may well be a class.
            let numbers = distinct.iter().any(|label| label.number.is_some());
            if let Some(label) = self.first_missing.filter(|_| numbers) {
                let problem = format!("{label} is a missing value; fill it in or remove the row");
                return Err(Fault::Invalid(problem).in_file(path));
            }
            clash = sort_and_merge(distinct, rows, self.first_word.is_some());
        }
        Ok(Labels {
            path: path.to_owned(),
            store: self.store,
            first_word: self.first_word,
            clash,
            is_guessed: false,
        })
    }
}

fn try_push<T>(values: &mut Vec<T>, value: T) -> Result<(), Fault> {
    values.try_reserve(1)?;
    values.push(value);
    Ok(())
}

/// Orders the labels, joins the spellings of one number under the first, and renumbers the rows.
/// Gives the first two that clash.
fn sort_and_merge(
    distinct: &mut Vec<Label>,
    rows: &mut [u16],
    as_words: bool,
) -> Option<[String; 2]> {
    let mut clash = None;
    let compare = |a: &Label, b: &Label| a.order(b, as_words);
    let mut sorted: Vec<(usize, Label)> = distinct.drain(..).enumerate().collect();
    sorted.sort_by(|a, b| compare(&a.1, &b.1));
    let mut renumbered = vec![0; sorted.len()];
    for (old, label) in sorted {
        match distinct.last().filter(|last| compare(last, &label).is_eq()) {
            None => distinct.push(label),
            Some(first) if clash.is_none() && first.clashes_with(&label) => {
                clash = Some([first.text.clone(), label.text]);
            }
            Some(_) => {}
        }
        renumbered[old] = (distinct.len() - 1) as u16;
    }
    for class in rows {
        *class = renumbered[usize::from(*class)];
    }
    clash
}
