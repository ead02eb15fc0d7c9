//! `wiresum predict`.

mod metrics;
mod rows;

use std::path::PathBuf;

use clap::Args;
use wiresum_data::{DataFile, IndexBase, Source};
use wiresum_trainer::model::Model;

use crate::data_options::CsvOptions;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum predict a9a.safetensors a9a.t
  wiresum predict a9a.safetensors a9a.t --metrics
  xzcat new-rows.xz | wiresum predict model.safetensors - --probabilities";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Predict {
    /// A model from `wiresum train --output`
    model: PathBuf,
    /// The rows: LIBSVM, CSV, IDX or .npy, plain, .gz or .bz2. Only --metrics needs labels
    data: PathBuf,
    /// The label column of a CSV file, if it is not where it was in training
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The labels of an IDX or .npy file [default: by MNIST's file names]
    #[arg(long, value_name = "FILE", requires = "metrics")]
    labels: Option<PathBuf>,
    /// The first feature's index in a LIBSVM file [default: as in training]
    #[arg(long, value_name = "0|1")]
    index_base: Option<IndexBase>,
    /// Print each class's probability instead, as CSV with the labels as its header
    #[arg(long)]
    probabilities: bool,
    /// Print how well the predictions match the file's labels instead: accuracy, AUC, RMSE and more
    #[arg(long, conflicts_with = "probabilities")]
    metrics: bool,
    /// Print one JSON object: the list `predictions`, `labels` and `probabilities`, or the metrics
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    csv: CsvOptions,
}

impl Predict {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let model = Model::open(&self.model)?;
        let mut source = Source::new(&self.data);
        source.label_column = self.label;
        source.labels = self.labels;
        source.index_base = self.index_base;
        source.dialect = self.csv.dialect();
        let mut file = DataFile::open_for(&source, model.schema()).map_err(Failure::usage)?;
        file.take_notes().for_each(|note| tracing::info!("{note}"));
        if self.metrics {
            metrics::print(&model, &mut file, self.json)
        } else if self.probabilities {
            rows::print_probabilities(&model, &file, self.json)
        } else {
            rows::print_predictions(&model, &file, self.json)
        }
    }
}
