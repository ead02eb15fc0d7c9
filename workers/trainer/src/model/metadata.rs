//! All of a model but its numbers, and how that is kept in the file's metadata.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;

use safetensors::Dtype;
use serde_json::json;
use wiresum_data::{Label, Schema, quoted};

use crate::Family;

const FORMAT: &str = "wiresum";

/// The format's versions, which differ in the type of the tensors. A new one is only for a change
/// that an older reader would get wrong, and new keys are not one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    F32 = 1,
    F64 = 2,
}

impl Version {
    pub(super) fn dtype(self) -> Dtype {
        match self {
            Version::F32 => Dtype::F32,
            Version::F64 => Dtype::F64,
        }
    }

    /// The bytes of one value.
    pub(super) fn size(self) -> usize {
        self.dtype().bitsize() / 8
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Description {
    pub(super) family: Family,
    /// The label of each class, in order. Empty for regression.
    pub(super) classes: Vec<Label>,
    pub(super) schema: Schema,
}

impl Description {
    pub(super) fn outputs(&self) -> usize {
        self.family.outputs(self.classes.len())
    }

    /// Sorted by key, so that equal models give equal files.
    pub(super) fn metadata(&self, version: Version) -> BTreeMap<&'static str, String> {
        let schema = &self.schema;
        let labels: Vec<&str> = self.classes.iter().map(Label::text).collect();
        let names = schema.feature_names.as_ref();
        let entries = [
            ("format", Some(FORMAT.to_owned())),
            ("format_version", Some((version as u32).to_string())),
            ("model", Some(self.family.to_string())),
            ("labels", Some(json!(labels).to_string())),
            ("index_base", Some(schema.index_base.to_string())),
            ("feature_names", names.map(|names| json!(names).to_string())),
            ("names_digest", schema.names_digest.map(|it| it.to_string())),
            ("label_name", schema.label_name.clone()),
            (
                "label_position",
                schema.label_position.map(|at| at.to_string()),
            ),
        ];
        let present = |(key, value): (_, Option<_>)| Some((key, value?));
        entries.into_iter().filter_map(present).collect()
    }

    /// Checks that `metadata` is ours, and of a version that we can read.
    pub(super) fn check_version(metadata: &HashMap<String, String>) -> Result<Version, String> {
        if metadata.get("format").is_none_or(|format| format != FORMAT) {
            return Err("this safetensors file was not written by wiresum train".into());
        }
        match required(metadata, "format_version", parse::<u32>)? {
            1 => Ok(Version::F32),
            2 => Ok(Version::F64),
            version => Err(format!(
                "the model file has format version {version}, and this wiresum reads versions \
                 1 and 2; upgrade wiresum"
            )),
        }
    }

    pub(super) fn parse(
        metadata: &HashMap<String, String>,
        features: usize,
    ) -> Result<Description, String> {
        let names = |text: &str| strings(text).filter(|names| names.len() == features);
        let position = |text: &str| parse(text).filter(|&position| position <= features);
        let mut schema = Schema::new(features);
        schema.index_base = required(metadata, "index_base", parse)?;
        schema.feature_names = optional(metadata, "feature_names", names)?;
        schema.names_digest = optional(metadata, "names_digest", parse)?;
        schema.label_name = metadata.get("label_name").cloned();
        schema.label_position = optional(metadata, "label_position", position)?;

        let family = required(metadata, "model", parse::<Family>)?;
        let fits = |labels: &Vec<String>| match family {
            _ if labels.iter().any(|label| label.contains(char::is_control)) => false,
            Family::Softmax => labels.len() >= 2,
            _ => labels.len() == if family.is_classifier() { 2 } else { 0 },
        };
        let labels = required(metadata, "labels", |text| strings(text).filter(fits))?;
        Ok(Description {
            family,
            classes: labels.into_iter().map(Label::new).collect(),
            schema,
        })
    }
}

fn parse<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}

fn strings(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}

fn optional<T>(
    metadata: &HashMap<String, String>,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, String> {
    let wrong = |text| damaged(format!("its {key} cannot be {}", quoted(text)));
    let value = |text: &String| parse(text).ok_or_else(|| wrong(text.clone()));
    metadata.get(key).map(value).transpose()
}

fn required<T>(
    metadata: &HashMap<String, String>,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<T, String> {
    optional(metadata, key, parse)?.ok_or_else(|| damaged(format!("its metadata has no {key}")))
}

pub(super) fn damaged(how: impl std::fmt::Display) -> String {
    format!("the model file is damaged: {how}; copy it or train it again")
}
