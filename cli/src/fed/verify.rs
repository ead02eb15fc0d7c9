//! `wiresum fed verify`.

use std::path::PathBuf;

use clap::Args;
use wiresum_federated::Roster;
use wiresum_federated::ledger::verify_file;

use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  wiresum fed verify run.ledger --roster roster.txt --model model.safetensors

Exit status 1 means that the ledger was changed, cut short or not finished.";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Verify {
    /// The ledger
    ledger: PathBuf,
    /// Check the ledger's keys against these [default: take its word for them]
    #[arg(long, value_name = "FILE")]
    roster: Option<PathBuf>,
    /// Check that the ledger ends with this model
    #[arg(long, value_name = "FILE")]
    model: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let roster = self.roster.as_deref().map(Roster::read).transpose()?;
        let audit = verify_file(&self.ledger, roster.as_ref(), self.model.as_deref())?;
        if roster.is_none() {
            tracing::info!("with no --roster, the keys are taken from the ledger itself");
        }
        if self.json {
            return output::print_json(&audit);
        }
        output::print(format_args!(
            "the ledger is sound: {} rounds ({} aborted), {} clients, {} signatures\nmodel {}\nhead  {}\n",
            audit.rounds,
            audit.aborted_rounds,
            audit.clients.len(),
            audit.signatures,
            audit.model,
            audit.head
        ))
    }
}
