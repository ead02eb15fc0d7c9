//! A federation on one machine: real processes, which find each other through a shared folder.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use wiresum_collective::Options;
use wiresum_data::{Destination, Source, convert};

use crate::bytes::json;
use crate::config::Configuration;
use crate::error::ensure;
use crate::*;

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
        self.topology
            .map_or_else(|| self.plan.check(), |topology| topology.check(&self.plan))?;
        self.output
            .iter()
            .try_for_each(|path| Destination::check(path, "model").map(drop))
            .map_err(Error::usage)?;
        self.ledger_place().map(drop)
    }

    fn ledger_place(&self) -> Result<Option<Destination>, Error> {
        let place = self
            .ledger
            .as_ref()
            .map(|path| Destination::check(path, "ledger"));
        place.transpose().map_err(Error::usage)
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
        convert(&self.data, &folder.join("data"), |note| {
            tracing::info!("{note}")
        })?;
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
            let (copy, own) = (
                folder.join("data"),
                self.data.labels.as_ref().unwrap_or(&self.data.path),
            );
            Error::new(
                error.is_usage(),
                error
                    .to_string()
                    .replace(&*copy.to_string_lossy(), &own.to_string_lossy()),
            )
        };
        let mut whole = LocalDataset::open(&Source::new(folder.join("data")))?;
        let (party, info) = (
            Identity::unproven("all")?.party(),
            whole.info(self.plan.model).map_err(renamed)?,
        );
        let alone = TrainingPlan {
            algorithm: self.plan.algorithm,
            ..TrainingPlan::new(self.plan.model, 1, 1)
        };
        Configuration::draft(&alone, &[(&party, &info)])?;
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
            let mut coordinator = Coordinator::new(
                self.plan,
                listen(folder, process)?,
                credentials,
                switch,
                timeouts,
            );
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
            addresses: (0..self.plan.clients)
                .map(address)
                .collect::<Result<_, _>>()?,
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
                report
                    .clients
                    .extend(read::<Report>(folder, &result(process), Duration::ZERO)?.clients);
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
        if let Some(place) = self.ledger_place()? {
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
        if let Some(value) = fs::read(&path)
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
        {
            return Ok(value);
        }
        ensure!(
            start.elapsed() < wait,
            run,
            "a process of the simulation did not write {}",
            path.display()
        );
        thread::sleep(Duration::from_millis(10));
    }
}
