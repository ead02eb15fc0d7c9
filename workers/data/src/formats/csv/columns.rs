//! Which column of a table is the label, and which feature each of the others is.

use std::collections::{HashMap, HashSet};
use std::io::Read;

use twox_hash::XxHash3_64;

use super::cells::Cells;
use super::header::{Header, fold, name_of};
use super::layout::Layout;
use super::sample::Content;
use crate::error::{Fault, quoted, refuse};
use crate::formats::reader::OpenRequest;
use crate::source::{Schema, Source};

pub(super) enum Role {
    Label,
    Feature(usize),
    Unused,
}

/// The role of every column.
pub(super) struct Columns {
    pub(super) width: usize,
    pub(super) label: Option<usize>,
    /// Whether the label was told from its place or its cells.
    pub(super) label_is_guessed: bool,
    header: Header,
    /// Each column's feature, if they were matched by name. Otherwise features are in order.
    by_name: Option<Vec<Option<usize>>>,
}

impl Columns {
    pub(super) fn assign(
        layout: &Layout,
        header: Header,
        request: &mut OpenRequest,
    ) -> Result<Columns, Fault> {
        let mut columns = Columns {
            width: layout.width,
            label: None,
            label_is_guessed: false,
            header,
            by_name: None,
        };
        if let Some(given) = &request.source.label_column {
            columns.label = Some(columns.find(given)?);
        }
        match request.model {
            Some(model) => columns.line_up(layout, model, request.source)?,
            None if columns.label.is_some() => {}
            None => {
                columns.label = Some(columns.default_label(layout, request.source)?);
                columns.label_is_guessed = columns.header.marked().is_empty();
            }
        }
        if columns.skips_index() && columns.by_name.is_none() {
            let note = "column 1 is taken for row numbers, as it has no name, and left out";
            request.notes.push(note.into());
        }
        if let Some(label) = columns.label.filter(|_| columns.by_name.is_none()) {
            let hint = match request.source.label_column {
                Some(_) => "",
                None => "; --label chooses another",
            };
            let column = columns.describe(label);
            request.notes.push(format!("the label is {column}{hint}"));
        }
        Ok(columns)
    }

    #[inline]
    pub(super) fn role(&self, position: usize) -> Role {
        if self.label == Some(position) {
            return Role::Label;
        }
        let feature = match &self.by_name {
            Some(features) => features[position],
            None => {
                let after_label = self.label.is_some_and(|label| label < position);
                position.checked_sub(usize::from(self.skips_index()) + usize::from(after_label))
            }
        };
        feature.map_or(Role::Unused, Role::Feature)
    }

    /// `column 3`, with its name if it has one.
    pub(super) fn describe(&self, position: usize) -> String {
        match self.name(position) {
            Some(name) => format!("column {} ({})", position + 1, quoted(name)),
            None => format!("column {}", position + 1),
        }
    }

    /// The schema of a training file.
    pub(super) fn schema(&self) -> Schema {
        let is_feature = |&position: &usize| matches!(self.role(position), Role::Feature(_));
        let name = |position| self.name(position).map(str::to_owned);
        let names: Option<Vec<_>> = (0..self.width).filter(is_feature).map(name).collect();
        let all_differ = |names: &Vec<String>| HashSet::<_>::from_iter(names).len() == names.len();
        Schema {
            feature_names: names.filter(all_differ),
            label_name: self.label.and_then(name),
            label_position: self.label.map(|at| at - usize::from(self.skips_index())),
            ..Schema::new(self.features_in_order())
        }
    }

    /// A digest of the features' names in order, from the header, which `cells` gives next.
    pub(super) fn names_digest(&self, cells: &mut Cells<impl Read>) -> Result<u64, Fault> {
        let mut digest = 0;
        while let Some(cell) = cells.next()?.filter(|cell| cell.position < self.width) {
            if let Role::Feature(_) = self.role(cell.position) {
                let name = fold(&name_of(&cell));
                digest = XxHash3_64::oneshot_with_seed(digest, name.as_bytes());
            }
            if cell.ends_record {
                break;
            }
        }
        Ok(digest)
    }

    fn name(&self, position: usize) -> Option<&str> {
        let name = self.header.names.as_ref()?.get(position)?;
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    fn skips_index(&self) -> bool {
        self.header.has_index && self.label != Some(0)
    }

    fn features_in_order(&self) -> usize {
        self.width - usize::from(self.skips_index()) - usize::from(self.label.is_some())
    }

    /// The column that `--label` names.
    fn find(&self, given: &str) -> Result<usize, Fault> {
        if let Some(position) = self.header.wanted(given, None)? {
            return Ok(position);
        }
        let width = self.width;
        match given.parse::<usize>() {
            Ok(number) if (1..=width).contains(&number) => Ok(number - 1),
            Ok(_) => refuse!("--label {given}: the columns are numbered from 1 to {width}"),
            Err(_) if given == "last" => Ok(width - 1),
            Err(_) => refuse!(
                "--label: no column is named {}; {}",
                quoted(given),
                self.choices()
            ),
        }
    }

    fn choices(&self) -> String {
        match &self.header.names {
            Some(names) => header_has(names),
            None => format!("give a number from 1 to {}", self.width),
        }
    }

    /// The label column where none was named. No refusal shows a value of the file.
    fn default_label(&self, layout: &Layout, source: &Source) -> Result<usize, Fault> {
        let either = |one, other| {
            let (one, other) = (self.describe(one), self.describe(other));
            refuse!("{one} or {other} could be the label; choose with --label")
        };
        match self.header.marked()[..] {
            [position] => return Ok(position),
            [one, other, ..] => return either(one, other),
            [] if !source.guess_label => refuse!(
                "no column is named label, target, class or y; give --label the label column's \
                 name, its number from 1 to {}, or `last`",
                self.width
            ),
            [] => {}
        }
        let last = self.width - 1;
        let first = usize::from(self.header.has_index).min(last);
        match [layout.contents[first], layout.contents[2]] {
            _ if first == last => Ok(first),
            [
                Content::Binary | Content::Booleans,
                Content::Words | Content::Booleans,
            ] => either(first, last),
            [Content::Binary | Content::Booleans, Content::Binary] if layout.has_header => {
                either(first, last)
            }
            [Content::Words, _] => Ok(first),
            [_, Content::Words | Content::Booleans] => Ok(last),
            [Content::Counter, _] if layout.has_header => refuse!(
                "{} numbers the rows, so it is hardly the label; name that with --label",
                self.describe(first)
            ),
            _ => Ok(first),
        }
    }

    fn line_up(&mut self, layout: &Layout, model: &Schema, source: &Source) -> Result<(), Fault> {
        let index = usize::from(self.header.has_index);
        let as_in_training = model.label_position.map(|position| position + index);
        if let (None, Some(name)) = (self.label, &model.label_name) {
            self.label = self.header.wanted(name, as_in_training)?;
        }
        if let (Some(names), Some(features)) = (&self.header.names, &model.feature_names) {
            let mut by_name = match_names(names, self.label, features)?;
            by_name.resize(self.width, None);
            self.by_name = Some(by_name);
            return Ok(());
        }
        if self.label.is_none() && self.features_in_order() == model.features + 1 {
            if let (&[marked], Some(position)) = (&self.header.marked()[..], as_in_training)
                && marked != position
                && model.names_digest.is_none()
            {
                refuse!(
                    "{} has a label's name, but the training file had its label in {}; choose \
                     with --label",
                    self.describe(marked),
                    self.describe(position)
                );
            }
            self.label =
                Some(as_in_training.map_or_else(|| self.default_label(layout, source), Ok)?);
        }
        if self.features_in_order() != model.features {
            refuse!(
                "it has {} columns, but the model needs {} features, with or without a label",
                self.width,
                model.features
            );
        }
        Ok(())
    }
}

/// Refuses names other than those of a training file whose own names could not be kept.
pub(in crate::formats) fn check_names_digest(
    digest: Option<u64>,
    model: &Schema,
) -> Result<(), Fault> {
    if model.names_digest.is_some() && digest != model.names_digest {
        refuse!(
            "the model knows its columns by position, and this header names other features than \
             the training file's, or in another order; make them the same"
        );
    }
    Ok(())
}

fn header_has(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<String> = names.iter().take(SHOWN).map(quoted).collect();
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    format!("the header has {}{more}", shown.join(", "))
}

/// Which of a model's `features` each of the named columns is, passing over the `label`.
pub(in crate::formats) fn match_names(
    names: &[String],
    label: Option<usize>,
    features: &[String],
) -> Result<Vec<Option<usize>>, Fault> {
    let mut similar: HashMap<String, Vec<usize>> = HashMap::new();
    for (position, name) in names.iter().enumerate() {
        if label != Some(position) {
            similar.entry(fold(name)).or_default().push(position);
        }
    }
    let mut by_name = vec![None; names.len()];
    for (feature, name) in features.iter().enumerate() {
        let mut found = similar.get(&fold(name)).cloned().unwrap_or_default();
        if found.len() > 1 {
            found.retain(|&position| names[position] == *name);
        }
        match found[..] {
            [position] if by_name[position].is_none() => by_name[position] = Some(feature),
            [_, _, ..] => refuse!("several columns are named {}", quoted(name)),
            _ => refuse!(
                "the model needs a column named {}; {}",
                quoted(name),
                header_has(names)
            ),
        }
    }
    Ok(by_name)
}
