//! `wiresum completions`: prints a shell's completion script.

use clap::Args;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::output;

const EXAMPLES: &str = "\
Examples:
  source <(wiresum completions bash)
  wiresum completions fish > ~/.config/fish/completions/wiresum.fish";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Completions {
    /// The shell that will read the script
    shell: Shell,
}

impl Completions {
    pub(crate) fn execute(self, mut root: clap::Command) -> Result<(), Failure> {
        // The generator panics if a write fails, as it does on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut root, "wiresum", &mut script);
        output::print(String::from_utf8_lossy(&script))
    }
}
