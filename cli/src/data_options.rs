//! The options that name a data file, and say what cannot be told from its content.

use std::path::PathBuf;

use clap::Args;
use wiresum_data::{IndexBase, Source};

const FILES: &str = "Files";

#[derive(Args, Debug)]
pub(crate) struct DataOptions {
    /// The data: LIBSVM, CSV, IDX or .npy, gzipped or not
    data: PathBuf,
    /// The label column of a CSV file: a name, a number from 1, or `last` [default: the column
    /// named label, target, class or y, or a column of words at either end, or the first]
    #[arg(long, value_name = "COLUMN", help_heading = FILES)]
    label: Option<String>,
    /// The labels of an IDX or .npy file: an array, or text with one label a line
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    labels: Option<PathBuf>,
    /// The first feature's index in LIBSVM files [default: 0 if DATA uses it, else 1]
    #[arg(long, value_name = "0|1", help_heading = FILES)]
    index_base: Option<IndexBase>,
}

impl DataOptions {
    pub(crate) fn source(&self) -> Source {
        let mut source = Source::new(&self.data);
        source.label_column = self.label.clone();
        source.labels = self.labels.clone();
        source.index_base = self.index_base;
        source
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.data].into_iter().chain(&self.labels)
    }
}
