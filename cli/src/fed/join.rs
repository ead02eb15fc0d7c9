//! `wiresum fed join`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};

use clap::Args;
use wiresum_federated::{Demands, Holding, Owner, join};

use super::keys::Keys;
use super::options::{FILES, Route, Waiting, parse_address, refuse_overlap};
use super::summary::Clients;
use crate::data_options::DataOptions;
use crate::failure::Failure;
use crate::output;

const DEMANDS: &str = "What this owner insists on";

const EXAMPLES: &str = "\
Examples:
  wiresum fed join mine.csv --label outcome --coordinator hub:9481 --output model.safetensors
  wiresum fed join mine.libsvm --coordinator hub:9481 --secure --identity a.identity --roster roster.txt";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Join {
    #[command(flatten)]
    data: DataOptions,
    /// Where `fed serve` listens
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_address)]
    coordinator: String,
    /// This owner's name, where there is no --identity [default: from the host and the file]
    #[arg(long, conflicts_with = "identity")]
    name: Option<String>,
    /// Write the final model here, as safetensors
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    output: Option<PathBuf>,
    /// Refuse a coordinator that would see this owner's update unmasked
    #[arg(long, help_heading = DEMANDS)]
    secure: bool,
    /// Refuse one that would reveal a sum of fewer owners. Implies --secure [default: 3 in a
    /// secure run]
    #[arg(long, value_name = "K", help_heading = DEMANDS)]
    threshold: Option<usize>,
    /// Refuse one without differential privacy, or whose plan would spend more than this.
    /// Implies --secure
    #[arg(long, value_name = "EPSILON", help_heading = DEMANDS)]
    max_epsilon: Option<f64>,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    route: Route,
    #[command(flatten)]
    waiting: Waiting,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Join {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let (source, patience) = (self.data.source(), self.waiting.patience());
        let inputs = self
            .data
            .inputs()
            .chain(self.keys.inputs())
            .chain(&self.route.key_file);
        refuse_overlap(&[&self.output], inputs)?;
        let credentials = self
            .keys
            .credentials(&self.name.unwrap_or_else(|| name_for(&source.path)))?;
        let mut owner = Owner::new(
            self.coordinator,
            credentials,
            self.route.options(patience),
            patience,
        );
        owner.demands = Demands {
            secure: self.secure,
            threshold: self.threshold,
            epsilon: self.max_epsilon,
        };
        owner.output = self.output.clone();
        let report = join(owner, &Holding::open_private(&source)?)?;
        if report.converged == Some(false) && report.epsilon.is_none() {
            tracing::warn!("the model is not known to have converged; the coordinator says why");
        }
        if self.json {
            return output::print_json(&report);
        }
        output::print(Clients(&[report]))?;
        self.output.map_or(Ok(()), |path| {
            output::print(format_args!("model written to {}\n", path.display()))
        })
    }
}

/// The same each time that this file is offered from this host, so that an owner can come back.
fn name_for(data: &Path) -> String {
    let system = rustix::system::uname();
    let host = system
        .nodename()
        .to_string_lossy()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let mut hasher = DefaultHasher::new();
    path::absolute(data).unwrap_or_default().hash(&mut hasher);
    format!("{host}-{:08x}", hasher.finish() as u32)
}
