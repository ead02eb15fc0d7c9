//! `wiresum export`.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use wiresum_trainer::model::export_liblinear;

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum export a9a.safetensors --format liblinear --output a9a.model
  liblinear-predict a9a.t a9a.model predictions.txt";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Export {
    /// A model from `wiresum train --output`
    model: PathBuf,
    /// The format to write
    #[arg(long, default_value = "liblinear")]
    format: Format,
    /// The file to write
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Liblinear,
}

impl Export {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        match self.format {
            Format::Liblinear => Ok(export_liblinear(&self.model, &self.output)?),
        }
    }
}
