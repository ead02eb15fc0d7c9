//! Data, a switch, and a federation on both.

use std::collections::BTreeMap;
use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::path::PathBuf;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rand::RngExt;
use tempfile::TempDir;
use wiresum_collective::Options;
use wiresum_data::Source;
use wiresum_dataplane::{Config, Engine, RunningSwitch, Switch};
use wiresum_trainer::model::Model;
use wiresum_trainer::{Coefficients, Family};

use crate::config::ClientId;
use crate::dropout::DropoutPoint;
use crate::learning::accumulate;
use crate::random::seeded;
use crate::*;

pub const TIMEOUTS: Timeouts = Timeouts {
    timeout: Duration::from_secs(60),
    wait: Duration::from_secs(60),
};

pub type Row = (f64, Vec<f64>);

/// Clients of unequal size, whose features have different means.
pub fn clients(family: Family, count: usize, features: usize) -> Vec<Vec<Row>> {
    let mut rng = seeded("test data", &[features as u64]);
    let mut row = |client: usize| {
        let value = |column: usize| {
            f64::from(rng.random_range(-8..=8) + ((client + column) % 3) as i32 * 4) / 8.0
        };
        let x: Vec<f64> = (0..features).map(value).collect();
        let z = x[0] - x[1] + 0.3 * x[2] * (client % 2) as f64 + rng.random_range(-1.0..1.0);
        let y = match family {
            Family::Linear => (z * 64.0).round() / 64.0 + 3.0,
            Family::Poisson => (0.5 * z).exp().floor(),
            Family::Softmax => (z + 1.5).clamp(0.0, 2.0).floor(),
            _ => f64::from(z > 0.0),
        };
        (y, x)
    };
    (0..count)
        .map(|client| (0..20 + 15 * (client % 4)).map(|_| row(client)).collect())
        .collect()
}

pub fn libsvm(rows: &[Row]) -> String {
    let line = |(y, x): &Row| {
        let pairs = (1..).zip(x).filter(|(_, value)| **value != 0.0);
        format!(
            "{y}{}\n",
            pairs
                .map(|(index, value)| format!(" {index}:{value}"))
                .collect::<String>()
        )
    };
    rows.iter().map(line).collect()
}

pub fn start_switch() -> RunningSwitch {
    let config = Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
    Switch::open(&config).unwrap().spawn().unwrap()
}

pub fn credentials(clients: usize) -> (Vec<Credentials>, Roster) {
    let names = [COORDINATOR.into()]
        .into_iter()
        .chain((0..clients).map(|client| format!("client-{client:03}")));
    let identities: Vec<_> = names
        .map(|name: String| Identity::generate(&name).unwrap())
        .collect();
    let roster = Roster::parse(
        identities
            .iter()
            .map(Identity::roster_line)
            .collect::<String>()
            .as_bytes(),
    )
    .unwrap();
    let all = identities
        .into_iter()
        .map(|identity| Credentials::new(identity, Some(roster.clone())).unwrap());
    (all.collect(), roster)
}

pub type DropoutSchedule =
    Arc<dyn Fn(u32, &[ClientId], ClientId) -> Option<DropoutPoint> + Send + Sync>;

#[derive(Clone)]
pub struct Federation {
    pub plan: TrainingPlan,
    /// The text of each client's file.
    pub files: Vec<String>,
    pub dropout: DropoutSchedule,
    /// In place of a switch of its own.
    pub switch: Option<SocketAddrV4>,
}

pub struct Finished {
    pub report: Result<Report, Error>,
    pub folder: TempDir,
    pub roster: Roster,
    /// Each client's words before any mask, by round.
    pub vectors: BTreeMap<(u32, ClientId), Vec<i32>>,
    /// What the coordinator got out of each round that was not aborted.
    pub sums: BTreeMap<u32, (Vec<ClientId>, Vec<i32>)>,
}

impl Federation {
    pub fn new(family: Family, clients: &[Vec<Row>], rounds: u32) -> Federation {
        Federation::on_files(
            family,
            clients.iter().map(|rows| libsvm(rows)).collect(),
            rounds,
        )
    }

    pub fn on_files(family: Family, files: Vec<String>, rounds: u32) -> Federation {
        // Most tests count on every round being run.
        let plan = TrainingPlan {
            algorithm: Algorithm::FedAvg,
            tol: Some(0.0),
            ..TrainingPlan::new(family, files.len(), rounds)
        };
        Federation {
            plan,
            files,
            dropout: Arc::new(|_, _, _| None),
            switch: None,
        }
    }

    /// With the algorithm and the stopping rule that users get.
    pub fn by_default(family: Family, clients: &[Vec<Row>]) -> Federation {
        Federation::new(family, clients, 1)
            .with(|plan| *plan = TrainingPlan::new(family, clients.len(), 1000))
    }

    pub fn with(&self, change: impl FnOnce(&mut TrainingPlan)) -> Federation {
        let mut changed = self.clone();
        change(&mut changed.plan);
        changed
    }

    pub fn run(&self) -> Finished {
        let (folder, switch) = (tempfile::tempdir().unwrap(), start_switch());
        let mut options = Options::default();
        options.switch = Some(self.switch.unwrap_or(switch.local_addr()).to_string());
        let (mut parties, roster) = credentials(self.files.len());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (vectors, sums) = (
            Arc::new(Mutex::new(BTreeMap::new())),
            Arc::new(Mutex::new(BTreeMap::new())),
        );

        let mut coordinator = Coordinator::new(
            self.plan.clone(),
            listener,
            parties.remove(0),
            options,
            TIMEOUTS,
        );
        coordinator.output = Some(folder.path().join("model"));
        coordinator.ledger = self.plan.ledger.then(|| folder.path().join("ledger"));
        let seen = Arc::clone(&sums);
        coordinator.tap = Some(Arc::new(move |round, ids, words| {
            seen.lock()
                .unwrap()
                .insert(round, (ids.to_vec(), words.to_vec()));
        }));
        let report = thread::scope(|scope| {
            for (number, (text, credentials)) in self.files.iter().zip(parties).enumerate() {
                let path = folder.path().join(format!("data-{number}"));
                fs::write(&path, text).unwrap();
                let mut client =
                    Client::new(address.clone(), credentials, Options::default(), TIMEOUTS);
                let (dropout, seen) = (Arc::clone(&self.dropout), Arc::clone(&vectors));
                client.policy.threshold = Some(1);
                client.dropout = Some(Box::new(move |_, round, selected, me| {
                    dropout(round, selected, me)
                }));
                client.tap = Some(Arc::new(move |round, ids, words| {
                    seen.lock().unwrap().insert((round, ids[0]), words.to_vec());
                }));
                scope.spawn(move || {
                    let joined = join(client, &LocalDataset::open(&Source::new(path)).unwrap());
                    assert!(
                        joined.as_ref().map_or_else(Error::is_remote, |_| true),
                        "{joined:?}"
                    );
                });
            }
            serve(coordinator)
        });
        switch.stop().unwrap();
        let (vectors, sums) = (
            vectors.lock().unwrap().clone(),
            sums.lock().unwrap().clone(),
        );
        Finished {
            report,
            folder,
            roster,
            vectors,
            sums,
        }
    }
}

impl Finished {
    pub fn report(&self) -> &Report {
        self.report.as_ref().unwrap()
    }

    #[track_caller]
    pub fn assert_fails_with_no_model(&self, cause: &str) {
        let error = self.report.as_ref().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert!(!self.path("model").exists());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.report();
        fs::read(self.path("model")).unwrap()
    }

    pub fn model(&self) -> Model {
        self.report();
        Model::open(&self.path("model")).unwrap()
    }

    /// The weights of each output, followed by its bias.
    pub fn parameters(&self) -> Vec<Vec<f64>> {
        let Coefficients { weights, bias } = self.model().coefficients().clone();
        let outputs = weights.chunks(weights.len() / bias.len()).zip(&bias);
        outputs
            .map(|(weights, bias)| weights.iter().chain([bias]).copied().collect())
            .collect()
    }

    #[track_caller]
    pub fn assert_each_sum_is_that_of_its_survivors(&self) {
        assert!(!self.sums.is_empty());
        for (&round, (survivors, sum)) in &self.sums {
            let mut expected = vec![0; sum.len()];
            survivors
                .iter()
                .for_each(|&id| accumulate(&mut expected, &self.vectors[&(round, id)]));
            assert!(expected == *sum, "round {round}");
        }
    }
}

#[track_caller]
pub fn assert_near(found: &[Vec<f64>], expected: &[Vec<f64>], tolerance: f64) {
    let (found, expected) = (found.concat(), expected.concat());
    let near = found
        .iter()
        .zip(&expected)
        .all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(
        near && found.len() == expected.len(),
        "{found:?} is not {expected:?}"
    );
}
