//! The options that name a data file, and say what cannot be told from its content.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wiresum_data::{Decimal, Delimiter, Dialect, IndexBase, Source};

const FILES: &str = "Files";

#[derive(Args, Debug)]
pub(crate) struct DataOptions {
    /// The data: LIBSVM, CSV, IDX or .npy, plain, .gz or .bz2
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
    #[command(flatten)]
    csv: CsvOptions,
}

#[derive(Args, Debug)]
pub(crate) struct CsvOptions {
    /// What stands between the cells of a CSV file: a symbol, `tab` or `space` [default: as the
    /// first rows show]
    #[arg(long, value_name = "C", help_heading = FILES)]
    delimiter: Option<Delimiter>,
    /// Whether a CSV file's first line names its columns [default: as the first rows show]
    #[arg(long, value_name = "yes|no", hide_possible_values = true, help_heading = FILES,
        value_parser = PossibleValuesParser::new(["yes", "no"]).map(|answer| answer == "yes"))]
    header: Option<bool>,
    /// The decimal mark of a CSV file. With it, thousands separators are read too [default: as
    /// the numbers show]
    #[arg(long, value_name = "point|comma", help_heading = FILES)]
    decimal: Option<Decimal>,
}

impl CsvOptions {
    pub(crate) fn dialect(&self) -> Dialect {
        Dialect {
            delimiter: self.delimiter,
            header: self.header,
            decimal: self.decimal,
        }
    }
}

impl DataOptions {
    pub(crate) fn source(&self) -> Source {
        let mut source = Source::new(&self.data);
        source.label_column = self.label.clone();
        source.labels = self.labels.clone();
        source.index_base = self.index_base;
        source.dialect = self.csv.dialect();
        source
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.data].into_iter().chain(&self.labels)
    }
}
