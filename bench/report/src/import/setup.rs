//! The `machine` of a file's runs, which may differ from run to run.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::results::printable;

pub(super) type Machine = BTreeMap<String, Value>;

#[derive(Default)]
pub(super) struct Setup(BTreeSet<(String, String)>);

impl Setup {
    pub fn add(&mut self, machine: Machine) {
        for (field, value) in machine {
            let value = match value {
                Value::Null => continue,
                Value::String(text) => text,
                other => other.to_string(),
            };
            self.0.insert((field, value));
        }
    }

    /// Each field once, with all its values.
    pub fn into_fields(self) -> Vec<(String, String)> {
        let joined = |pairs: &[(String, String)]| {
            let values = Vec::from_iter(pairs.iter().map(|(_, value)| value.as_str()));
            (printable(&pairs[0].0), printable(&values.join(" or ")))
        };
        let pairs = Vec::from_iter(self.0);
        pairs.chunk_by(|a, b| a.0 == b.0).map(joined).collect()
    }
}
