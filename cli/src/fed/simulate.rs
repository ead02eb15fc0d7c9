//! `wiresum fed simulate`.

use std::cell::Cell;
use std::env;
use std::net::Ipv4Addr;

use clap::Args;
use wiresum_collective::Protocol;
use wiresum_federated::{Dropout, Partition, Simulation, Timeouts, Topology};
use wiresum_lab::{Lab, Spec};

use super::options::{
    AggregationOptions, ResultOptions, TIMEOUT, TrainingOptions, WAIT, refuse_overlap,
};
use super::summary;
use crate::data_options::DataOptions;
use crate::failure::Failure;
use crate::placement::Placement;
use crate::relaunch::{self, Relauncher};
use crate::train::refuse_pipe;

const EXAMPLES: &str = "\
Examples:
  wiresum fed simulate a9a --clients 8 --test a9a.t
  wiresum fed simulate digits.csv --model softmax --clients 16 --rounds 50 --algorithm scaffold \\
      --partition dirichlet:0.1 --secure --dropout 0.3 --ledger run.ledger
  wiresum fed simulate a9a --clients 8 --topology ring";

#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Simulate {
    #[command(flatten)]
    data: DataOptions,
    /// The number of clients, each a process. -n says the same
    #[arg(long, value_name = "N", required_unless_present = "workers")]
    clients: Option<usize>,
    /// How the rows are partitioned: iid, or non-IID by dirichlet:A (the smaller A, the fewer
    /// labels each has) or shards:K
    #[arg(long, default_value_t)]
    partition: Partition,
    /// The share of each round's clients that drop out of it, at various steps
    #[arg(long, value_name = "P", default_value_t, allow_hyphen_values = true)]
    dropout: f64,
    /// Through a coordinator and a switch, or by gossip
    #[arg(long, default_value = "switch", value_parser = ["switch", "ring", "expander"])]
    topology: String,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    aggregation: AggregationOptions,
    #[command(flatten)]
    results: ResultOptions,
    #[command(flatten)]
    placement: Placement,
}

impl Simulate {
    pub(crate) fn execute(self) -> Result<(), Failure> {
        let simulation = self.simulation()?;
        if let Some((folder, process)) = relaunch::launcher_folder().zip(relaunch::rank()) {
            return Ok(simulation.run(&folder, process, self.placement.options())?);
        }
        let (mut spec, has_switch) = self.placement.federation(simulation.processes())?;
        spec.pinned = false;
        self.check(&simulation, &spec, has_switch)?;
        wiresum_lab::catch_signals()?;
        let (relauncher, mut lab) = (Relauncher::new()?, Lab::build(&spec)?);
        let host = |process| {
            lab.network().map_or(Ipv4Addr::LOCALHOST, |network| {
                network.worker(process).address()
            })
        };
        simulation.prepare(
            relauncher.folder(),
            &(0..spec.workers).map(host).collect::<Vec<_>>(),
        )?;
        // The first process logs the run, and the others only what goes wrong.
        let is_first = Cell::new(true);
        let command = || {
            let mut command = relauncher.command();
            if !is_first.replace(false) && env::var_os("WIRESUM_LOG").is_none() {
                command.env("WIRESUM_LOG", "warn");
            }
            command
        };
        let outcome = match simulation.topology.is_none() && !has_switch {
            true => lab.run(command).inspect(|()| lab.log_summary()),
            false => lab.run_without_switch(command),
        };
        outcome.inspect_err(|error| relauncher.print_complaints(error))?;
        summary::print(&simulation.collect(relauncher.folder())?, &self.results)
    }

    fn simulation(&self) -> Result<Simulation, Failure> {
        let clients = match (self.clients, self.placement.workers) {
            (Some(clients), Some(workers)) if clients != workers => {
                return Err(Failure::usage(format!(
                    "--clients is {clients}, but -n is {workers}; give one of them"
                )));
            }
            (clients, workers) => clients.or(workers).unwrap_or(0),
        };
        let topology = self.topology.parse::<Topology>().ok();
        Ok(Simulation {
            plan: (self.training).plan(clients, Some(&self.aggregation), topology.is_some())?,
            partition: self.partition,
            dropout: Dropout::new(self.dropout)?,
            topology,
            timeouts: Timeouts {
                timeout: self.placement.timeout_or_variable()?.unwrap_or(TIMEOUT),
                wait: WAIT,
            },
            data: self.data.source(),
            test: self.results.test(self.data.source().dialect),
            output: self.results.output.clone(),
            ledger: self.aggregation.ledger.clone(),
        })
    }

    fn check(&self, simulation: &Simulation, spec: &Spec, has_switch: bool) -> Result<(), Failure> {
        self.results
            .inputs()
            .try_for_each(|path| refuse_pipe(path))?;
        refuse_overlap(
            &[&self.results.output, &self.aggregation.ledger],
            self.data.inputs().chain(self.results.inputs()),
        )?;
        simulation.check()?;
        let uses_switch = has_switch || self.placement.shapes_switch();
        match simulation.topology {
            Some(topology) if uses_switch => Err(Failure::usage(format!(
                "--topology {topology} has no switch, so of the options for one it takes only --rate"
            ))),
            None if spec.protocol == Protocol::SwitchMl => {
                Err(Failure::usage(wiresum_federated::NO_SWITCHML))
            }
            _ => Ok(()),
        }
    }
}
