//! Gossip: each peer trains on its own rows, and averages its model with its neighbours'.

mod board;
mod circle;
mod graph;
mod opening;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Instant;

use wiresum_data::{Destination, Source};

use self::board::{Board, Stage};
use self::circle::Circle;
use self::graph::Graph;
pub use self::graph::Topology;
use crate::charter::Seat;
use crate::error::ensure;
use crate::learning::{Global, Local, Tally, Tester, diverged, moments, objective};
use crate::{
    Algorithm, Credentials, Dropout, Error, Holding, MAX_PEERS, Patience, Plan, Report, RoundReport,
};

/// What a peer is to do. All give the same plan, topology and addresses.
pub struct Peer {
    pub plan: Plan,
    pub topology: Topology,
    /// `HOST:PORT` of every peer, this one included.
    pub addresses: Vec<String>,
    /// Its place among them.
    pub rank: usize,
    pub listener: TcpListener,
    pub credentials: Credentials,
    pub patience: Patience,
    /// In a simulation, the peers that sit a round out.
    pub dropout: Dropout,
    pub test: Option<Source>,
    pub output: Option<PathBuf>,
}

impl Topology {
    /// Refuses what gossip cannot do.
    pub fn check(self, plan: &Plan) -> Result<(), Error> {
        let refused = [
            (
                plan.secure,
                "--secure",
                "its neighbours see each peer's model",
            ),
            (plan.ledger, "--ledger", "no round has one model to record"),
            (
                plan.privacy.is_some(),
                "differential privacy",
                "there is no sum to hide in",
            ),
            (
                plan.sample != plan.clients,
                "--sample",
                "nobody is there to choose",
            ),
            (plan.threshold.is_some(), "--threshold", "there is no sum"),
            (
                plan.algorithm == Algorithm::Scaffold,
                "scaffold",
                "nobody holds the mean control variate",
            ),
        ];
        if let Some((_, what, why)) = refused.iter().find(|(given, ..)| *given) {
            return Err(Error::usage(format!(
                "{what} needs the switch topology: in a {self} {why}"
            )));
        }
        ensure!(
            (2..=MAX_PEERS).contains(&plan.clients),
            usage,
            "gossip takes 2 to {MAX_PEERS} peers, not {}",
            plan.clients
        );
        plan.check()
    }
}

/// Runs one peer. Its report's history is that of its own model, and the final model is the mean
/// of those of all who stayed.
pub fn gossip(peer: Peer, holding: &Holding) -> Result<Report, Error> {
    let Peer {
        plan,
        topology,
        addresses,
        rank,
        credentials,
        ..
    } = peer;
    topology.check(&plan)?;
    ensure!(
        rank < addresses.len(),
        usage,
        "--rank is {rank}, but the {} peers are numbered from 0",
        addresses.len()
    );
    if credentials.roster.is_none() {
        tracing::warn!(
            "there is no --roster, so anyone who can reach this port can read the model"
        );
    }
    let output = peer
        .output
        .map(|path| Destination::check(&path, "model").map_err(Error::usage))
        .transpose()?;
    let mut board = Board::open(peer.listener, &addresses, &credentials, peer.patience)?;
    let charter = opening::agree(
        &mut board,
        &plan,
        topology,
        rank,
        credentials.identity.party(),
        holding,
    )?;
    let (rows, me) = (holding.load(&charter)?, Seat(rank as u8));
    let test = peer
        .test
        .map(|source| Holding::load_test(&source, &charter))
        .transpose()?;
    let mut circle = Circle {
        board,
        charter: &charter,
        me,
    };
    let share = charter.weight([me]) / charter.weight(charter.seats());

    let chosen = plan.step.is_none();
    let sum = chosen
        .then(|| circle.sum_of_all(Stage::Moments, moments(&charter, &rows, share)?))
        .transpose()?;
    let mut global = Global::new(&charter, sum.as_ref().map(|sum| (Tally::split(sum).0, 1.0)));
    let (frame, mut model) = (global.frame.clone(), global.model.clone());
    let (mut local, mut tester) = (
        Local::new(&charter, me, &rows, &frame)?,
        Tester::new(&charter, &test, &frame)?,
    );
    if chosen {
        let own = local.score(&model, share)?.append_to(Vec::new());
        global.calibrate(
            &Tally::split(&circle.sum_of_all(Stage::Smoothness, own)?).1,
            1.0,
        );
    }

    let (graph, seats) = (
        Graph::new(topology, plan.clients, plan.seed),
        charter.seats().collect::<Vec<_>>(),
    );
    let (mut history, mut trained) = (Vec::new(), 0);
    for round in 1..=plan.rounds {
        let (began, mut report) = (
            Instant::now(),
            RoundReport {
                round,
                ..RoundReport::default()
            },
        );
        let present = peer.dropout.exit(plan.seed, round, &seats, me).is_none();
        if present {
            let (update, tally) =
                local.descend(&model, &[], &global.pace(&charter, round, 1), 1.0)?;
            ensure!(tally.diverged == 0, run, "{}", diverged(&charter, round));
            report.objective = objective(&charter, &frame, &model, tally.loss);
            model
                .iter_mut()
                .zip(update)
                .for_each(|(value, change)| *value += change);
            trained += 1;
        }
        (report.asked, report.survivors) = circle.exchange(&graph, round, present, &mut model);
        (report.seconds, report.test) = (began.elapsed().as_secs_f64(), tester.score(&model));
        tracing::info!("{}", report.line(plan.rounds));
        history.push(report);
    }

    let (stayed, spread) = circle.average(&mut model);
    let (sum, scored) = circle.sum(
        Stage::Score,
        local.score(&model, share)?.append_to(Vec::new()),
    );
    let saved = output.map_or(Ok(()), |output| charter.save(&output, &frame, &model));
    circle.part();
    saved?;
    ensure!(
        stayed > 1 || plan.clients == 2,
        run,
        "this peer lost all the others, so it has trained on its own rows alone"
    );
    if stayed < plan.clients {
        tracing::warn!("the model is that of the {stayed} peers who stayed in touch");
    }
    let mut report = Report::new(&charter, history);
    let loss = Tally::split(&sum).1.loss * charter.weight(charter.seats()) / charter.weight(scored);
    (report.topology, report.aborted_rounds) = (topology.to_string(), 0);
    (report.objective, report.test) = (
        objective(&charter, &frame, &model, loss),
        tester.score(&model),
    );
    (report.peers_at_end, report.disagreement) = (Some(stayed), Some(spread));
    report.clients = vec![report.clients.swap_remove(rank)];
    report.clients[0].rounds = trained;
    report.clients[0].describe(&charter, &rows.targets, local.fit(&model).error);
    Ok(report)
}
