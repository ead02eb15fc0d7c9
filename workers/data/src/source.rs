//! What the user named, and what a model remembers of its training file.

use std::path::PathBuf;

use crate::bits::Bits;
use crate::dialect::Dialect;
use crate::error::quoted;

/// A data file, with what cannot be told from its content.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Source {
    /// The file, or `-` for standard input.
    pub path: PathBuf,
    /// The label column of a CSV file: a name, a number counted from 1, or `last`.
    pub label_column: Option<String>,
    /// How a CSV file is written. Its decimal mark also holds for a text file of labels.
    pub dialect: Dialect,
    /// The file with the labels of an IDX or `.npy` file.
    pub labels: Option<PathBuf>,
    /// The index of the first feature of a LIBSVM file.
    pub index_base: Option<IndexBase>,
    /// The precision of its shards. Rows that are streamed are never rounded.
    pub bits: Bits,
    /// The absolute error that rounding a value to `f32` may leave. A shard of a data set with
    /// over 4 million values has [remainders](crate::Shard::remainders) from the first larger one on.
    pub rounding_tolerance: f64,
    /// Whether a CSV file's label column may be told from its place or its cells. If not, it
    /// needs `label_column` or a conventional name.
    pub guess_label: bool,
}

impl Source {
    /// A file that is read with the defaults.
    pub fn new(path: impl Into<PathBuf>) -> Source {
        Source {
            path: path.into(),
            label_column: None,
            dialect: Dialect::default(),
            labels: None,
            index_base: None,
            bits: Bits::FULL,
            rounding_tolerance: 1e-6,
            guess_label: true,
        }
    }
}

/// The LIBSVM index that stands for column 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, strum::Display, strum::EnumString)]
#[strum(parse_err_ty = String, parse_err_fn = no_such_base)]
pub enum IndexBase {
    /// As scikit-learn and XGBoost write.
    #[strum(serialize = "0")]
    Zero = 0,
    /// As LIBSVM itself writes.
    #[default]
    #[strum(serialize = "1")]
    One = 1,
}

fn no_such_base(_: &str) -> String {
    "the index base is 0 or 1".into()
}

/// The columns of a training file: what it takes to line another file up with them.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub struct Schema {
    /// The number of features.
    pub features: usize,
    /// The LIBSVM index of the first feature.
    pub index_base: IndexBase,
    /// One name a feature, if a CSV header gave them.
    pub feature_names: Option<Vec<String>>,
    /// A digest of those names instead, if they repeat, some are empty or they are too many to keep.
    pub names_digest: Option<u64>,
    /// The name of the CSV label column.
    pub label_name: Option<String>,
    /// How many features stand before the CSV label column.
    pub label_position: Option<usize>,
}

impl Schema {
    /// So many features, with no names.
    pub fn new(features: usize) -> Schema {
        Schema {
            features,
            ..Schema::default()
        }
    }

    /// A feature as the user knows it, for messages.
    pub(crate) fn describe(&self, feature: usize) -> String {
        match self
            .feature_names
            .as_ref()
            .and_then(|names| names.get(feature))
        {
            Some(name) => format!("column {}", quoted(name)),
            None => format!("feature {}", feature + self.index_base as usize),
        }
    }
}
