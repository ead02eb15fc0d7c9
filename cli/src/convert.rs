//! `wiresum convert`.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use wiresum_data::convert;

use crate::data_options::DataOptions;
use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  wiresum convert images.npy --labels labels.npy --output images.wiresum
  wiresum train images.wiresum --model softmax --bits 4 -n 4

The file serves every --bits and any number of workers. For dense data it takes 8.5 bytes a value,
or 12.5 if some value has more digits than a 32-bit float.";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Convert {
    #[command(flatten)]
    data: DataOptions,
    /// Write the converted data here
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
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
        let source = self.data.source();
        let done = convert(&source, &self.output, |note| tracing::info!("{note}"));
        let done = done.map_err(|error| Failure::new(error.is_usage(), error))?;
        let summary = Summary {
            rows: done.rows,
            features: done.features,
            nonzeros: done.nonzeros,
            bytes: done.bytes,
        };
        if self.json {
            return output::print_json(&summary);
        }
        output::print(format_args!(
            "{}: {} rows, {} features, {} non-zeros, {} bytes\n",
            self.output.display(),
            done.rows,
            done.features,
            done.nonzeros,
            done.bytes
        ))
    }
}
