//! A federation on one machine: real processes, which find each other through a shared folder.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use wiresum_collective::Options;
use wiresum_data::{Source, convert};

use crate::bytes::json;
use crate::config::Configuration;
use crate::error::ensure;
use crate::files::destination;
use crate::{
    COORDINATOR, Client, ClientReport, Coordinator, Credentials, Dropout, Error, Identity,
    LocalDataset, Partition, Peer, Report, Roster, Timeouts, Topology, TrainingPlan, gossip, join,
    serve,
};

pub struct Simulation {
    pub plan: TrainingPlan,
    pub partition: Partition,
    pub dropout: Dropout,
    /// `None` for a coordinator and a switch.
    pub topology: Option<Topology>,
    pub timeouts: Timeouts,
    pub data: Source,
    pub test: Option<Source>,
    pub output: Option<PathBuf>,
    pub ledger: Option<PathBuf>,
}

impl Simulation {
    pub fn check(&self) -> Result<(), Error> {
        match self.topology {
            Some(topology) => topology.check(&self.plan)?,
            None => self.plan.check()?,
        }
        destination(&self.output, "model")?;
        destination(&self.ledger, "ledger").map(drop)
    }

    /// The coordinator, if there is one, is process 0.
    pub fn processes(&self) -> usize {
        self.plan.clients + usize::from(self.topology.is_none())
    }

    fn client(&self, process: usize) -> Option<usize> {
        process.checked_sub(self.processes() - self.plan.clients)
    }

    fn name(&self, process: usize) -> String {
        let digits = (self.plan.clients - 1).to_string().len();
        self.client(process).map_or(COORDINATOR.into(), |client| {
            format!("client-{client:0digits$}")
        })
    }

    /// Reads the data once, and makes the keys. `hosts` has the address of each process.
    pub fn prepare(&self, folder: &Path, hosts: &[Ipv4Addr]) -> Result<(), Error> {
        let copy = folder.join("data");
        convert(&self.data, &copy, |note| tracing::info!("{note}"))?;
        let mut roster = String::new();
        for process in 0..self.processes() {
            let identity = Identity::generate(&self.name(process))?;
            identity.write(&folder.join(format!("identity-{process}")))?;
            roster += &identity.roster_line();
        }
        write(folder, "roster", roster.as_bytes())?;
        write(folder, "hosts", &json(&hosts))?;
        // So that a fault of the whole file is named once, and by the file's own name.
        let renamed = |error: Error| {
            let own = self.data.labels.as_ref().unwrap_or(&self.data.path);
            let message =
                (error.to_string()).replace(&*copy.to_string_lossy(), &own.to_string_lossy());
            Error::new(error.is_usage(), message)
        };
        let mut whole = LocalDataset::open(&Source::new(&copy))?;
        let info = whole.info(self.plan.model).map_err(renamed)?;
        let mut alone = TrainingPlan::new(self.plan.model, 1, 1);
        alone.algorithm = self.plan.algorithm;
        Configuration::draft(&alone, [(&Identity::unproven("all")?.party(), &info)])?;
        whole.keep_partition(self.partition, &self.plan, 0)
    }

    /// Runs one process. `switch` says how it reaches the switch.
    pub fn run(mut self, folder: &Path, process: usize, switch: Options) -> Result<(), Error> {
        // The parts of one file mean the same, whichever of its labels each has.
        self.plan.allow_mismatch = true;
        let identity = Identity::read(&folder.join(format!("identity-{process}")))?;
        let credentials = Credentials::new(identity, Some(Roster::read(&folder.join("roster"))?))?;
        let (timeouts, result) = (self.timeouts, format!("report-{process}"));
        let address =
            |process| read::<String>(folder, &format!("address-{process}"), timeouts.wait);
        let Some(client) = self.client(process) else {
            let listener = listen(folder, process)?;
            let mut coordinator =
                Coordinator::new(self.plan, listener, credentials, switch, timeouts);
            (coordinator.test, coordinator.output) = (self.test, self.output);
            coordinator.ledger = self.ledger.map(|_| folder.join("ledger"));
            return post(folder, &result, &serve(coordinator)?);
        };
        let mut dataset = LocalDataset::open(&Source::new(folder.join("data")))?;
        dataset.keep_partition(self.partition, &self.plan, client)?;
        let Some(topology) = self.topology else {
            let mut member = Client::new(address(0)?, credentials, switch, timeouts);
            member.simulate(self.dropout);
            return match join(member, &dataset) {
                // The coordinator reports its own failure.
                Err(error) if error.is_remote() => Ok(()),
                joined => post(folder, &result, &joined?),
            };
        };
        let peer = Peer {
            listener: listen(folder, process)?,
            addresses: Result::from_iter((0..self.plan.clients).map(address))?,
            plan: self.plan,
            topology,
            rank: client,
            credentials,
            timeouts,
            dropout: Some(self.dropout),
            test: self.test.filter(|_| client == 0),
            output: self.output.filter(|_| client == 0),
        };
        post(folder, &result, &gossip(peer, &dataset)?)
    }

    /// Once all processes have ended: the report of the first, with what each client knows.
    pub fn collect(&self, folder: &Path) -> Result<Report, Error> {
        let result = |process| format!("report-{process}");
        let mut report: Report = read(folder, &result(0), Duration::ZERO)?;
        for process in 1..self.processes() {
            if self.topology.is_some() {
                let own: Report = read(folder, &result(process), Duration::ZERO)?;
                report.clients.extend(own.clients);
            } else if let Ok(own) = read::<ClientReport>(folder, &result(process), Duration::ZERO) {
                let known = &mut report.clients[process - 1];
                *known = ClientReport {
                    epsilon: known.epsilon,
                    converged: None,
                    ..own
                };
            }
        }
        report.partition = Some(self.partition.to_string());
        if let Some(place) = destination(&self.ledger, "ledger")? {
            let copied = fs::read(folder.join("ledger"))
                .and_then(|bytes| place.begin()?.write(&bytes)?.publish());
            copied.map_err(|error| Error::run(place.problem(&error)))?;
        }
        Ok(report)
    }
}

/// Listens on a free port of this process's host, and tells the others.
fn listen(folder: &Path, process: usize) -> Result<TcpListener, Error> {
    let hosts: Vec<Ipv4Addr> = read(folder, "hosts", Duration::ZERO)?;
    let bound = TcpListener::bind((hosts[process], 0))
        .and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = bound
        .map_err(|error| Error::run(format!("cannot listen on {}: {error}", hosts[process])))?;
    post(folder, &format!("address-{process}"), &address)?;
    Ok(listener)
}

fn post(folder: &Path, name: &str, value: &impl Serialize) -> Result<(), Error> {
    write(folder, name, &json(value))
}

fn write(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let path = folder.join(name);
    fs::write(&path, bytes)
        .map_err(|error| Error::run(format!("cannot write {}: {error}", path.display())))
}

/// Waits for a file to be there, and whole.
fn read<T: DeserializeOwned>(folder: &Path, name: &str, wait: Duration) -> Result<T, Error> {
    let (path, start) = (folder.join(name), Instant::now());
    loop {
        if let Ok(bytes) = fs::read(&path)
            && let Ok(value) = serde_json::from_slice(&bytes)
        {
            return Ok(value);
        }
        ensure!(
            start.elapsed() < wait,
            "a process of the simulation did not write {}",
            path.display()
        );
        thread::sleep(Duration::from_millis(10));
    }
}
