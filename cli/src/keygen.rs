//! `wiresum keygen`: a key for a switch and its ranks.

use std::path::PathBuf;

use clap::Args;

use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum keygen team.key
  wiresum switch --listen 10.0.0.1:9471 --key-file team.key";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Keygen {
    /// The file, which only you can read. If it holds a key already, that one is kept
    file: PathBuf,
}

impl Keygen {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let file = self.file.display();
        match wiresum_dataplane::make_key(&self.file).map_err(Failure::usage)? {
            true => tracing::info!("wrote a new key to {file}"),
            false => tracing::info!("kept the key that {file} holds"),
        }
        Ok(())
    }
}
