//! `wiresum fed serve`.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::PathBuf;

use std::time::Duration;

use clap::Args;
use wiresum_collective::parse_timeout;
use wiresum_dataplane::{Config, Engine, RunningSwitch, Switch};
use wiresum_federated::{COORDINATOR, Coordinator, SwitchKey, serve};

use super::keys::AdmissionOptions;
use super::options::{
    AggregationOptions, FILES, NETWORK, ResultOptions, SwitchOptions, TimeoutOptions,
    TrainingOptions, refuse_overlap,
};
use super::summary;
use crate::data_options::CsvOptions;
use crate::failure::Failure;

const EXAMPLES: &str = "\
Examples:
  wiresum fed serve --listen 0.0.0.0:9481 --clients 3 --open --output model.safetensors
  wiresum fed serve --listen 0.0.0.0:9481 --clients 3 --secure \\
      --identity hub.identity --roster roster.txt --ledger run.ledger --checkpoint run.state --resume";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Serve {
    /// Where clients connect, over TCP. Without --switch, a switch listens on the same port, for
    /// UDP
    #[arg(long, value_name = "ADDR:PORT")]
    listen: SocketAddrV4,
    /// The number of clients to wait for
    #[arg(long, value_name = "N")]
    clients: usize,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    aggregation: AggregationOptions,
    #[command(flatten)]
    results: ResultOptions,
    #[command(flatten)]
    csv: CsvOptions,
    /// Save the state of the run here after every round
    #[arg(long, value_name = "FILE", help_heading = FILES)]
    checkpoint: Option<PathBuf>,
    /// Go on from the checkpoint, or start afresh if there is none yet. Its run must not have
    /// finished
    #[arg(long, requires = "checkpoint", help_heading = FILES)]
    resume: bool,
    #[command(flatten)]
    admission: AdmissionOptions,
    #[command(flatten)]
    switch_options: SwitchOptions,
    #[command(flatten)]
    timeouts: TimeoutOptions,
    /// End a round without the clients that are still training after this long [default: wait
    /// for all that are alive]
    #[arg(long, value_name = "SECONDS", value_parser = parse_timeout, help_heading = NETWORK)]
    deadline: Option<Duration>,
}

impl Serve {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let plan = (self.training).plan(self.clients, Some(&self.aggregation), false)?;
        plan.check()?;
        self.admission.check(self.listen)?;
        let (keys, output) = (&self.admission.keys, &self.results.output);
        let inputs = self.results.inputs().chain(keys.inputs());
        let outputs = [output, &self.aggregation.ledger, &self.checkpoint];
        refuse_overlap(&outputs, inputs.chain(&self.switch_options.key_file))?;
        let (credentials, timeouts) = (keys.credentials(COORDINATOR)?, self.timeouts.timeouts());
        let (listener, address) = listen(self.listen)?;
        let switch = self.switch_options.options(timeouts);
        let mut coordinator = Coordinator::new(plan, listener, credentials, switch, timeouts);
        coordinator.test = self.results.test(self.csv.dialect());
        coordinator.output = output.clone();
        (coordinator.ledger, coordinator.checkpoint) = (self.aggregation.ledger, self.checkpoint);
        (coordinator.resume, coordinator.deadline) = (self.resume, self.deadline);
        let switch = match coordinator.switch.switch {
            Some(_) => None,
            None => Some(start_switch(&mut coordinator, address)?),
        };
        let report = serve(coordinator)?;
        drop(switch);
        summary::print(&report, &self.results)
    }
}

pub(super) fn listen(address: SocketAddrV4) -> Result<(TcpListener, SocketAddrV4), Failure> {
    let bound = TcpListener::bind(address)
        .and_then(|listener| Ok((listener.local_addr()?.port(), listener)));
    let (port, listener) =
        bound.map_err(|error| Failure::run(format!("cannot listen on {address}: {error}")))?;
    let address = SocketAddrV4::new(*address.ip(), port);
    tracing::info!("listening on {address}");
    Ok((listener, address))
}

/// Starts a switch in this process, and points the coordinator at it.
fn start_switch(
    coordinator: &mut Coordinator,
    address: SocketAddrV4,
) -> Result<RunningSwitch, Failure> {
    if coordinator.switch.key_file.is_none() {
        let key = coordinator.switch_key.insert(SwitchKey::generate()?);
        coordinator.switch.key_file = Some(key.path());
    }
    let mut config = Config::new(Engine::Udp, address);
    config.key_file = coordinator.switch.key_file.clone();
    let host = Some(*address.ip()).filter(|host| !host.is_unspecified());
    let host = host.unwrap_or(Ipv4Addr::LOCALHOST);
    coordinator.switch.switch = Some(format!("{host}:{}", address.port()));
    let running = Switch::open(&config).and_then(Switch::spawn);
    running.map_err(|error| Failure::new(error.is_usage(), error))
}
