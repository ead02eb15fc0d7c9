//! `wiresum fed serve`.

use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use clap::Args;
use wiresum_collective::parse_timeout;
use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_federated::{COORDINATOR, Coordinator, Report, SwitchKey, serve};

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
    /// Where clients call, over TCP. Without --switch, a switch listens on the same port, for UDP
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
    /// Go on from the checkpoint, or start afresh if there is none yet. Its run must not have finished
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
        let plan = self
            .training
            .plan(self.clients, Some(&self.aggregation), false)?;
        plan.check()?;
        self.admission.check(self.listen)?;
        let inputs = self
            .results
            .inputs()
            .chain(self.admission.keys.inputs())
            .chain(&self.switch_options.key_file);
        refuse_overlap(
            &[
                &self.results.output,
                &self.aggregation.ledger,
                &self.checkpoint,
            ],
            inputs,
        )?;
        let (credentials, timeouts) = (
            self.admission.keys.credentials(COORDINATOR)?,
            self.timeouts.timeouts(),
        );
        let (listener, address) = listen(self.listen)?;
        let mut coordinator = Coordinator::new(
            plan,
            listener,
            credentials,
            self.switch_options.options(timeouts),
            timeouts,
        );
        (coordinator.test, coordinator.output) = (
            self.results.test(self.csv.dialect()),
            self.results.output.clone(),
        );
        (coordinator.ledger, coordinator.checkpoint) = (self.aggregation.ledger, self.checkpoint);
        (coordinator.resume, coordinator.deadline) = (self.resume, self.deadline);
        let report = match coordinator.switch.switch {
            Some(_) => serve(coordinator)?,
            None => serve_with_switch(coordinator, address)?,
        };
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

fn serve_with_switch(
    mut coordinator: Coordinator,
    address: SocketAddrV4,
) -> Result<Report, Failure> {
    if coordinator.switch.key_file.is_none() {
        let key = coordinator.switch_key.insert(SwitchKey::generate()?);
        coordinator.switch.key_file = Some(key.path());
    }
    let mut config = Config::new(Engine::Udp, address);
    config.key_file = coordinator.switch.key_file.clone();
    let mut switch =
        Switch::open(&config).map_err(|error| Failure::new(error.is_usage(), error))?;
    let host = Some(*address.ip()).filter(|host| !host.is_unspecified());
    coordinator.switch.switch = Some(format!(
        "{}:{}",
        host.unwrap_or(Ipv4Addr::LOCALHOST),
        address.port()
    ));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let builder = thread::Builder::new().name(wiresum_dataplane::SWITCH_THREAD.into());
        let run = || {
            switch
                .run(&stop)
                .inspect_err(|error| tracing::error!("the switch failed: {error}"))
        };
        builder.spawn_scoped(scope, run).map_err(Failure::run)?;
        let report = serve(coordinator);
        stop.store(true, Ordering::Relaxed);
        Ok(report?)
    })
}
