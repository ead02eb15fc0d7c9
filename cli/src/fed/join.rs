//! `wiresum fed join`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};

use clap::Args;
use wiresum_federated::{Client, LocalDataset, PrivacyPolicy, join};

use super::keys::KeyOptions;
use super::options::{FILES, SwitchOptions, TimeoutOptions, parse_address, refuse_overlap};
use super::summary::Clients;
use crate::data_options::DataOptions;
use crate::failure::Failure;
use crate::output;

const POLICY: &str = "This client's privacy policy";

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
    /// This client's name, where there is no --identity [default: from the host and the file]
    #[arg(long, conflicts_with = "identity")]
    name: Option<String>,
    /// Write the final model here, as safetensors
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    output: Option<PathBuf>,
    /// Refuse a coordinator that would see this client's update unmasked
    #[arg(long, help_heading = POLICY)]
    secure: bool,
    /// Refuse one that would reveal a sum of fewer clients. Implies --secure [default: 3 in a
    /// secure run]
    #[arg(long, value_name = "K", help_heading = POLICY)]
    threshold: Option<usize>,
    /// Refuse one without differential privacy, or whose plan would spend more than this.
    /// Implies --secure
    #[arg(long, value_name = "EPSILON", help_heading = POLICY)]
    max_epsilon: Option<f64>,
    #[command(flatten)]
    keys: KeyOptions,
    #[command(flatten)]
    switch_options: SwitchOptions,
    #[command(flatten)]
    timeouts: TimeoutOptions,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

impl Join {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let (source, timeouts) = (self.data.source(), self.timeouts.timeouts());
        let inputs = self.data.inputs().chain(self.keys.inputs());
        refuse_overlap(&[&self.output], inputs.chain(&self.switch_options.key_file))?;
        let name = self.name.unwrap_or_else(|| name_for(&source.path));
        let credentials = self.keys.credentials(&name)?;
        let switch = self.switch_options.options(timeouts);
        let mut client = Client::new(self.coordinator, credentials, switch, timeouts);
        client.policy = PrivacyPolicy {
            secure: self.secure,
            threshold: self.threshold,
            epsilon: self.max_epsilon,
        };
        client.output = self.output.clone();
        let report = join(client, &LocalDataset::open_private(&source)?)?;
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

/// The same each time that this file is offered from this host, so that a client can come back.
fn name_for(data: &Path) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let host = host.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let mut hasher = DefaultHasher::new();
    path::absolute(data).unwrap_or_default().hash(&mut hasher);
    format!("{host}-{:08x}", hasher.finish() as u32)
}
