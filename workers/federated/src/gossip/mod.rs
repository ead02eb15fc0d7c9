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
use crate::data::far_columns;
use crate::error::ensure;
use crate::learning::{
    Exact, Global, Local, Objective, Scaling, Summary, Tally, Tester, Verdict, diverged,
    is_optimal, moments, probe,
};
use crate::report::warn_unconverged;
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
    pub dropout: Option<Dropout>,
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
                !plan.algorithm.has_local_steps(),
                "an algorithm without local steps",
                "nobody sums the derivatives",
            ),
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
    let mut pass = 0;
    let measure = |origins: &[f64]| {
        pass += 1;
        let own = moments(&charter, &rows, origins, share)?;
        let sum = circle.sum_of_all(Stage::Moments(pass), own)?;
        Ok((sum, 1.0, charter.weight(charter.seats())))
    };
    let scaling = match chosen {
        true => Scaling::new(&charter, Summary::measure(&charter, measure)?),
        false => Scaling::raw(&charter),
    };
    if let Some(summary) = scaling.summary.as_ref().filter(|_| peer.dropout.is_none()) {
        (far_columns(&charter, &rows, summary).iter()).for_each(|far| tracing::warn!("{far}"));
    }
    let (mut global, mut model) = (Global::new(&charter, &scaling), scaling.start());
    let (exact, shifted) = (
        Exact::new(&charter, &rows, &scaling),
        rows.less(&scaling.origins)?,
    );
    let (mut local, tester) = (
        Local::new(&charter, me, &shifted, &scaling, &exact)?,
        Tester::new(&charter, &test, &scaling),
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
        let present =
            (peer.dropout).is_none_or(|it| it.exit(plan.seed, round, &seats, me).is_none());
        if present {
            let (update, tally) = local.descend_safely(&model, &global.pace(&charter, round, 1))?;
            ensure!(tally.diverged == 0, run, "{}", diverged(&charter, round));
            report.objective =
                Objective::new(&charter, &tally, 1.0, scaling.weights(&model)).value();
            model
                .iter_mut()
                .zip(update)
                .for_each(|(value, change)| *value += change);
            trained += 1;
        }
        (report.asked, report.survivors) = circle.exchange(&graph, round, present, &mut model);
        (report.seconds, report.test) = (
            began.elapsed().as_secs_f64(),
            tester.score(|| scaling.point(&model)),
        );
        tracing::info!("{}", report.line(plan.rounds));
        history.push(report);
    }

    let (stayed, spread) = circle.average(&mut model);
    let mut point = scaling.point(&model);
    let (objective, converged) = judge(&mut circle, &exact, &scaling, &mut point);
    let has_diverged = !chosen && objective.has_diverged();
    let output = output.filter(|_| !has_diverged);
    let saved = output.map_or(Ok(()), |output| charter.save(&output, &point));
    circle.part();
    saved?;
    ensure!(!has_diverged, run, "{}", diverged(&charter, plan.rounds));
    ensure!(
        stayed > 1 || plan.clients == 2,
        run,
        "this peer lost all the others, so it has trained on its own rows alone"
    );
    if stayed < plan.clients {
        tracing::warn!("the model is that of the {stayed} peers who stayed in touch");
    }
    warn_unconverged(
        &charter,
        converged.then_some(Verdict::Converged),
        history.len(),
    );
    let mut report = Report::new(&charter, history);
    (report.topology, report.aborted_rounds) = (topology.to_string(), 0);
    (report.objective, report.converged) = (objective.value(), converged);
    (report.peers_at_end, report.disagreement) = (Some(stayed), Some(spread));
    report.clients = vec![report.clients.swap_remove(rank)];
    report.clients[0].rounds = trained;
    report.clients[0].describe(&charter, &rows.targets, exact.error(&point));
    report.test = tester.score(|| point);
    Ok(report)
}

/// The objective of the final point, and whether it has converged. If chosen steps have made it
/// worse than a constant, it becomes that.
fn judge(
    circle: &mut Circle<'_>,
    exact: &Exact<'_>,
    scaling: &Scaling,
    point: &mut Vec<f64>,
) -> (Objective, bool) {
    let (charter, all) = (
        circle.charter,
        circle.charter.weight(circle.charter.seats()),
    );
    let share = charter.weight([circle.me]) / all;
    let (sum, scored) = circle.sum(
        Stage::Score,
        exact.score(point, share).append_to(Vec::new()),
    );
    let mut objective = Objective::at(
        charter,
        &Tally::split(&sum).1,
        charter.weight(scored) / all,
        point,
    );
    if !charter.plan.is_measured() {
        return (objective, false);
    }
    if objective.is_worse_than_start() {
        tracing::warn!("the rounds did no better than a constant, so the model is that");
        (*point, objective.excess) = (scaling.point(&scaling.start()), objective.baseline);
    }
    let (sum, probed) = circle.sum(
        Stage::Gradient,
        probe(charter, exact, scaling, point, share),
    );
    let is_whole = probed.len() == charter.members.len();
    (
        objective,
        is_whole && is_optimal(charter, scaling, point, &sum),
    )
}
