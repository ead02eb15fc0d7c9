//! `wiresum convert`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use wiresum_data::{IndexBase, Source, convert};

use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  wiresum convert images.npy --labels labels.npy --output images.wiresum
  wiresum train images.wiresum --model softmax --bits 4 -n 4

The file serves every --bits and any number of workers. For dense data it takes 8.5 bytes a value.";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Convert {
    /// The data: LIBSVM, CSV, IDX or .npy, gzipped or not
    data: PathBuf,
    /// Write the converted data here
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// The label column of a CSV file: a name, a number from 1, or `last` [default: as for train]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The labels of an IDX or .npy file: an array, or text with one label a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// The first feature's index in a LIBSVM file [default: 0 if DATA uses it, else 1]
    #[arg(long, value_name = "0|1")]
    index_base: Option<IndexBase>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Summary {
    rows: usize,
    features: usize,
    nonzeros: u64,
    bytes: u64,
}

impl Convert {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let mut source = Source::new(self.data);
        source.label_column = self.label;
        source.labels = self.labels;
        source.index_base = self.index_base;
        let done = convert(&source, &self.output, |note| tracing::info!("{note}"));
        let done = done.map_err(|error| Failure::new(error.is_usage(), error))?;
        let summary @ Summary {
            rows,
            features,
            nonzeros,
            bytes,
        } = Summary {
            rows: done.rows,
            features: done.features,
            nonzeros: done.nonzeros,
            bytes: done.bytes,
        };
        if self.json {
            return output::print_json(&summary);
        }
        output::print(format_args!(
            "{}: {rows} rows, {features} features, {nonzeros} non-zeros, {bytes} bytes\n",
            self.output.display()
        ))
    }
}
