//! `wiresum fed export`.

use std::path::PathBuf;

use clap::Args;

use super::options::refuse_overlap;
use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  wiresum fed export run.state --output model.safetensors";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Export {
    /// A checkpoint of `fed serve`
    checkpoint: PathBuf,
    /// Write its model here, as safetensors
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
}

impl Export {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let output = Some(self.output.clone());
        refuse_overlap(&[&output], [&self.checkpoint].into_iter())?;
        let (rounds, finished) = wiresum_federated::export(&self.checkpoint, &self.output)?;
        let state = match finished {
            true => "a finished",
            false => "an unfinished",
        };
        output::print(format_args!(
            "the model of {state} run, after {rounds} rounds, is written to {}\n",
            self.output.display()
        ))
    }
}
