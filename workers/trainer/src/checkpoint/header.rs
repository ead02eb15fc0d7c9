//! What a checkpoint says of itself: which run it belongs to, and how far that got.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The names that the file has for the data, and those that messages have, in the order in which
/// differences are reported. All other names are those of options.
const DATA: [(&str, &str); 4] = [
    ("model", "--model"),
    ("rows", "the number of rows"),
    ("data", "the data"),
    ("labels", "the labels"),
];

/// The data and the options that make a run what it is, as text. What is unset is left out.
pub(crate) type Options = BTreeMap<String, String>;

/// The names of the fields, here and in [`InnerState`], are part of the format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub converged: bool,
    /// The epochs that have been run: 1 or more.
    pub epochs: usize,
    pub features: usize,
    #[serde(default, deserialize_with = "or_default")]
    pub inner: InnerState,
    pub options: Options,
    pub outputs: usize,
    /// A stored residual times this is the gradient of the row's loss by its score.
    pub residual_unit: f64,
    pub rows: usize,
    pub seconds: f64,
}

/// Says whether the solver's inner state can be used. A later release may rebuild it instead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InnerState {
    /// A digest of the ranks, their kernels and the plan.
    pub layout: u64,
    /// The bytes of each of its parts.
    pub lengths: Vec<usize>,
    pub revision: u64,
}

/// A later release may describe its inner state in another way.
fn or_default<'de, D: Deserializer<'de>>(json: D) -> Result<InnerState, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(json)?).unwrap_or_default())
}

impl Header {
    pub(super) fn from_json(bytes: &[u8]) -> Option<Header> {
        let header: Header = serde_json::from_slice(bytes).ok()?;
        // Messages show these as they are.
        let mut texts = header.options.keys().chain(header.options.values());
        let is_plain = !texts.any(|text| text.contains(char::is_control));
        (is_plain && header.epochs > 0).then_some(header)
    }

    /// For a run that, before it was resumed, may have written over its initial model.
    pub(super) fn adopt_init_of(&mut self, now: &Header) {
        if let (Some(old), Some(new)) = (self.options.get_mut("init"), now.options.get("init")) {
            old.clone_from(new);
        }
    }

    /// Why the run that `now` describes, with this `--epochs`, cannot go on from here.
    pub(super) fn mismatch(&self, now: &Header, cap: Option<usize>) -> Option<String> {
        let data = DATA.iter().map(|&(name, shown)| (name, shown.to_owned()));
        let names = now.options.keys().chain(self.options.keys());
        for (name, shown) in data.chain(names.map(|name| (name.as_str(), format!("--{name}")))) {
            let [old, new] =
                [self, now].map(|run| run.options.get(name).map_or("none", |text| text));
            if old != new {
                return Some(format!(
                    "this run differs in {shown}: the checkpoint has {old}, this run has {new}; \
                     give the same data and options, or another --checkpoint file"
                ));
            }
        }
        let [old, new] = [self, now].map(|run| [run.rows, run.features, run.outputs]);
        if old != new {
            return Some(format!(
                "the checkpoint has {old:?} rows, features and outputs, but this run has {new:?}"
            ));
        }
        let (epochs, cap) = (self.epochs, cap.filter(|&cap| cap < self.epochs)?);
        Some(format!(
            "the checkpoint is of epoch {epochs}, which is past --epochs {cap}; give {epochs} or more"
        ))
    }
}
