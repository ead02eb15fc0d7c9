//! What a checkpoint says of itself: which run it belongs to, and how far that got.

use std::collections::BTreeMap;
use std::hash::Hasher;

use serde_json::{Value, json};
use twox_hash::XxHash3_64;
use wiresum_data::Bits;
use zerocopy::IntoBytes;

use crate::{Input, Settings, SolverKind, Targets};

/// The names that the file has for the data, and those that messages have, in the order in which
/// differences are reported. All other names are those of options.
const DATA: [(&str, &str); 4] = [
    ("model", "--model"),
    ("rows", "the number of rows"),
    ("data", "the data"),
    ("labels", "the labels"),
];

/// The data and the options that make a run what it is, as text. What is unset is left out.
type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Header {
    pub options: Options,
    /// The epochs that have been run: 1 or more.
    pub epochs: usize,
    pub seconds: f64,
    pub converged: bool,
    /// Rows, features and outputs.
    pub shape: [usize; 3],
    /// A stored residual times this is the gradient of the row's loss by its score.
    pub residual_unit: f64,
    pub inner: Inner,
}

/// Says whether the solver's inner state can be used. A later release may rebuild it instead.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inner {
    pub revision: u64,
    /// A digest of the ranks, their kernels and the plan.
    pub layout: u64,
    /// The bytes of each of its parts.
    pub lengths: Vec<usize>,
}

/// Names and texts are part of the format. A new option must be left out where it has its default.
pub(crate) fn options(input: &Input<'_>, settings: &Settings) -> Options {
    let Settings {
        family,
        l2,
        l1,
        class_weights,
        solver,
        tol,
        step,
        batch,
        seed,
        // These may change from one sitting to the next.
        epochs: _,
        micro_batch: _,
        pipeline: _,
        device: _,
    } = settings;
    let bits = input.shard.bits;
    let first_solver = match solver {
        SolverKind::Auto => SolverKind::Saga,
        solver => *solver,
    };
    let digest = |word: u64| format!("digest {word:016x}");
    let mut labels = XxHash3_64::new();
    match input.targets {
        Targets::Classes { of_row, .. } => labels.write(of_row.as_bytes()),
        Targets::Values(values) => hash_values(values, &mut labels),
    }
    let list = |weights: &Vec<f64>| {
        let texts: Vec<_> = weights.iter().map(f64::to_string).collect();
        texts.join(",")
    };
    let options = [
        ("model", Some(family.to_string())),
        ("rows", Some(input.targets.rows().to_string())),
        ("data", Some(digest(input.fingerprint))),
        ("labels", Some(digest(labels.finish()))),
        ("bits", (bits != Bits::FULL).then(|| bits.to_string())),
        ("l2", Some(l2.to_string())),
        ("l1", Some(l1.to_string())),
        ("class-weight", class_weights.as_ref().map(list)),
        ("solver", Some(first_solver.to_string())),
        (
            "tol",
            (*tol != Settings::DEFAULT_TOL).then(|| tol.to_string()),
        ),
        ("step", step.map(|step| step.to_string())),
        ("batch", batch.map(|batch| batch.to_string())),
        ("seed", Some(seed.to_string())),
        (
            "init",
            input.initial.map(|_| digest(input.initial_fingerprint)),
        ),
    ];
    let set = |(name, text): (&str, Option<String>)| Some((name.to_owned(), text?));
    options.into_iter().filter_map(set).collect()
}

/// Where over 65,536 labels differ, the stored digest is that of their nearest `f32`s.
fn hash_values(values: &[f64], hasher: &mut XxHash3_64) {
    let mut seen = std::collections::HashSet::new();
    let is_rounded = (values.iter()).any(|it| seen.insert(it.to_bits()) && seen.len() > 1 << 16);
    for &value in values {
        let rounded = f64::from(value as f32);
        hasher.write(if is_rounded { rounded } else { value }.as_bytes());
    }
}

impl Header {
    pub(super) fn to_json(&self) -> Vec<u8> {
        let [rows, features, outputs] = self.shape;
        let json = json!({
            "converged": self.converged,
            "epochs": self.epochs,
            "features": features,
            "inner": {
                "layout": self.inner.layout,
                "lengths": self.inner.lengths,
                "revision": self.inner.revision,
            },
            "options": self.options,
            "outputs": outputs,
            "residual_unit": self.residual_unit,
            "rows": rows,
            "seconds": self.seconds,
        });
        json.to_string().into_bytes()
    }

    pub(super) fn from_json(bytes: &[u8]) -> Option<Header> {
        let json: Value = serde_json::from_slice(bytes).ok()?;
        let count = |value: &Value| usize::try_from(value.as_u64()?).ok();
        let inner = |inner: &Value| {
            Some(Inner {
                revision: inner["revision"].as_u64()?,
                layout: inner["layout"].as_u64()?,
                lengths: serde_json::from_value(inner["lengths"].clone()).ok()?,
            })
        };
        // Messages show these as they are.
        let is_plain = |options: &Options| {
            let mut texts = options.keys().chain(options.values());
            !texts.any(|text| text.contains(char::is_control))
        };
        let options = serde_json::from_value(json["options"].clone()).ok();
        Some(Header {
            options: options.filter(is_plain)?,
            epochs: count(&json["epochs"]).filter(|&epochs| epochs > 0)?,
            seconds: json["seconds"].as_f64()?,
            converged: json["converged"].as_bool()?,
            shape: [
                count(&json["rows"])?,
                count(&json["features"])?,
                count(&json["outputs"])?,
            ],
            residual_unit: json["residual_unit"].as_f64()?,
            inner: inner(&json["inner"]).unwrap_or_default(),
        })
    }

    /// For a run whose earlier sitting may have written over its initial model.
    pub(super) fn adopt_init_of(&mut self, now: &Header) {
        if let (Some(old), Some(new)) = (self.options.get_mut("init"), now.options.get("init")) {
            old.clone_from(new);
        }
    }

    /// Why the run that `now` describes, with this `--epochs`, cannot go on from here.
    pub(super) fn objection(&self, now: &Header, cap: Option<usize>) -> Option<String> {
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
        if self.shape != now.shape {
            return Some(format!(
                "the checkpoint has {:?} rows, features and outputs, but this run has {:?}",
                self.shape, now.shape
            ));
        }
        let (epochs, cap) = (self.epochs, cap.filter(|&cap| cap < self.epochs)?);
        Some(format!(
            "the checkpoint is of epoch {epochs}, which is past --epochs {cap}; give {epochs} or more"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_many_different_labels_is_that_of_older_checkpoints() {
        for (count, is_rounded) in [(65_536, false), (65_537, true)] {
            let values = Vec::from_iter((0..count).map(|row| f64::from(row) + 0.1));
            let stored = |&it: &f64| if is_rounded { f64::from(it as f32) } else { it };
            let expected =
                XxHash3_64::oneshot(Vec::from_iter(values.iter().map(stored)).as_bytes());
            let mut hasher = XxHash3_64::new();
            hash_values(&values, &mut hasher);
            assert_eq!(hasher.finish(), expected);
        }
    }
}
