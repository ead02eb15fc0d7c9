//! Running a switch until it is told to stop, or has drained: all of `wiresum-switch`, and the
//! command `wiresum switch`.

pub mod console;
mod options;
mod signals;

use std::thread;
use std::time::Duration;

use wiresum_dataplane::{Error, Protocol, Switch};
use wiresum_protocol::switchml::SWITCH_PORT;

pub use options::{EXAMPLES, Options};

/// How soon a signal is acted on.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

pub fn run(options: &Options) -> Result<(), Error> {
    signals::catch();
    let config = options.config().map_err(Error::Invalid)?;
    let switch = Switch::open(&config)?;
    let (address, engine, protocol) = (switch.local_addr(), config.engine, config.protocol);
    tracing::info!("listening on {address} ({engine} engine, {protocol} protocol)");
    if let Some(metrics) = switch.metrics_addr() {
        tracing::info!("metrics are at http://{metrics}/metrics");
    }
    if let (Protocol::MpiTofino, Some(controller)) = (protocol, switch.controller_addr()) {
        tracing::info!("mpitofino's control service is at {controller}");
    } else if let Some(controller) = switch.controller_addr() {
        tracing::info!("SwitchML's controller is at {controller}");
        if address.port() != SWITCH_PORT {
            tracing::info!("SwitchML's own clients send only to port {SWITCH_PORT}");
        }
    }
    let switch = switch.spawn()?;
    while !switch.is_finished() && !signals::stop_requested() {
        if signals::take_drain_request() {
            switch.handle().drain();
            let jobs = switch.handle().status().jobs.len();
            tracing::info!("draining: new jobs are refused; jobs left: {jobs}");
        }
        thread::sleep(SIGNAL_INTERVAL);
    }
    let was_stopped = signals::stop_requested();
    let counters = switch.stop()?;
    if !was_stopped {
        tracing::info!("drained: no job is left");
    }
    let (completed, dropped) = (counters.completed(), counters.dropped());
    tracing::info!("completed {completed} sums, dropped {dropped} packets");
    Ok(())
}
