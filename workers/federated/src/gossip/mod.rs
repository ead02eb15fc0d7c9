//! Gossip: each peer trains on its own rows, and averages its model with its neighbours'.

mod mailbox;
mod peer_group;
mod setup;
mod topology;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Instant;

use wiresum_data::Source;

use self::mailbox::{Mailbox, Stage};
use self::peer_group::PeerGroup;
use self::setup::Hello;
use self::topology::Graph;
pub use self::topology::Topology;
use crate::config::ClientId;

use crate::error::{ensure, ensure_usage};
use crate::files::destination;
use crate::learning::{
    ColumnSummary, Evaluator, GlobalModel, LocalTrainer, Metrics, Objective, Scaling, StopReason,
    derivatives, diverged, is_optimal, moments, warn_of_skew,
};
use crate::report::{TestSet, warn_unconverged};
use crate::{
    Algorithm, Credentials, Dropout, Error, LocalDataset, MAX_PEERS, Report, RoundReport, Timeouts,
    TrainingPlan,
};

/// What a peer is to do. All give the same plan, topology and addresses.
pub struct Peer {
    pub plan: TrainingPlan,
    pub topology: Topology,
    /// `HOST:PORT` of every peer, this one included.
    pub addresses: Vec<String>,
    /// Its place among them.
    pub rank: usize,
    pub listener: TcpListener,
    pub credentials: Credentials,
    pub timeouts: Timeouts,
    /// In a simulation, the peers that sit a round out.
    pub dropout: Option<Dropout>,
    pub test: Option<Source>,
    pub output: Option<PathBuf>,
}

impl Topology {
    /// Refuses what gossip cannot do.
    pub fn check(self, plan: &TrainingPlan) -> Result<(), Error> {
        let refuse = |what, why| {
            let problem = format!("{what} needs the switch topology: in a {self} {why}");
            Err(Error::usage(problem))
        };
        if plan.secure {
            return refuse("--secure", "its neighbours see each peer's model");
        } else if plan.ledger {
            return refuse("--ledger", "no round has one model to record");
        } else if plan.privacy.is_some() {
            return refuse("differential privacy", "there is no sum to hide in");
        } else if plan.sample != plan.clients {
            return refuse("--sample", "nobody is there to choose");
        } else if plan.threshold.is_some() {
            return refuse("--threshold", "there is no sum");
        } else if !plan.algorithm.has_local_steps() {
            return refuse(
                "an algorithm without local steps",
                "nobody sums the derivatives",
            );
        } else if plan.algorithm == Algorithm::Scaffold {
            return refuse("scaffold", "nobody holds the mean control variate");
        }
        ensure_usage!(
            (2..=MAX_PEERS).contains(&plan.clients),
            "gossip takes 2 to {MAX_PEERS} peers, not {}",
            plan.clients
        );
        plan.check()
    }
}

/// Runs one peer. Its report's history is that of its own model, and the final model is the mean
/// of those of all who stayed.
pub fn gossip(peer: Peer, dataset: &LocalDataset) -> Result<Report, Error> {
    let (plan, topology, rank) = (&peer.plan, peer.topology, peer.rank);
    let (addresses, credentials) = (&peer.addresses, &peer.credentials);
    topology.check(plan)?;
    ensure_usage!(
        rank < addresses.len(),
        "--rank is {rank}, but the {} peers are numbered from 0",
        addresses.len()
    );
    let output = destination(&peer.output, "model")?;
    let mut mailbox = Mailbox::open(peer.listener, addresses, credentials, peer.timeouts)?;
    let hello = Hello {
        plan: plan.clone(),
        topology,
        rank,
        info: dataset.info(plan.model)?,
    };
    let config = &setup::agree(&mut mailbox, &hello, credentials.identity.party())?;
    let (rows, me) = (dataset.load(config)?, ClientId(rank as u8));
    let test = LocalDataset::load_test(&peer.test, config)?;
    let mut group = PeerGroup {
        mailbox,
        config,
        me,
    };
    let (ids, share) = (Vec::from_iter(config.ids()), config.share_of_all(&[me]));

    let chosen = plan.step.is_none();
    let mut pass = 0;
    let measure = |origins: &[f64]| {
        pass += 1;
        let own = moments(config, &rows, origins, share)?;
        let sum = group.sum_of_all(Stage::Moments(pass), own)?;
        Ok((sum, 1.0, config.weight(&ids)))
    };
    let scaling = match chosen {
        true => Scaling::new(config, ColumnSummary::measure(config, measure)?),
        false => Scaling::raw(config),
    };
    if peer.dropout.is_none() {
        warn_of_skew(config, &rows, &scaling);
    }
    let (mut global, mut model) = (GlobalModel::new(config, &scaling), scaling.start());
    let evaluator = Evaluator::new(config, &rows, &scaling);
    let shifted = rows.shifted(&scaling.origins)?;
    let mut trainer = LocalTrainer::new(config, me, &shifted, &scaling, &evaluator)?;
    let test_set = TestSet::new(config, &test, &scaling);
    if chosen {
        let own = trainer.score(&model, share)?.to_words();
        let sum = group.sum_of_all(Stage::Smoothness, own)?;
        global.calibrate(&Metrics::split(&sum).1, 1.0);
    }

    let graph = Graph::new(topology, plan.clients, plan.seed);
    let (mut history, mut trained) = (Vec::new(), 0);
    for round in 1..=plan.rounds {
        let (began, mut report) = (Instant::now(), RoundReport::new(round));
        let present =
            (peer.dropout).is_none_or(|it| it.point(plan.seed, round, &ids, me).is_none());
        if present {
            let (update, metrics) =
                trainer.train_safely(&model, &global.round(config, round, 1))?;
            if metrics.diverged != 0 {
                return Err(diverged(config, round));
            }
            report.objective =
                Objective::new(config, &metrics, 1.0, scaling.weights(&model)).value();
            (model.iter_mut().zip(update)).for_each(|(value, change)| *value += change);
            trained += 1;
        }
        (report.asked, report.survivors) = group.exchange(&graph, round, present, &mut model);
        report.seconds = began.elapsed().as_secs_f64();
        report.test = test_set.score(|| scaling.point(&model));
        tracing::info!("{}", report.line(plan.rounds));
        history.push(report);
    }

    let (stayed, spread) = group.average(&mut model);
    let mut point = scaling.point(&model);
    let (objective, converged) = evaluate(&mut group, &evaluator, &scaling, &mut point);
    let has_diverged = !chosen && objective.has_diverged();
    let output = output.filter(|_| !has_diverged);
    let saved = output.map_or(Ok(()), |output| config.save(&output, &point));
    group.leave();
    saved?;
    if has_diverged {
        return Err(diverged(config, plan.rounds));
    }
    ensure!(
        stayed > 1 || plan.clients == 2,
        "this peer lost all the others, so it has trained on its own rows alone"
    );
    if stayed < plan.clients {
        tracing::warn!("the model is that of the {stayed} peers who stayed in touch");
    }
    let stop_reason = converged.then_some(StopReason::Converged);
    warn_unconverged(config, stop_reason, history.len());
    let mut report = Report::new(config, history);
    (report.topology, report.aborted_rounds) = (topology.to_string(), 0);
    (report.objective, report.converged) = (objective.value(), converged);
    (report.peers_at_end, report.disagreement) = (Some(stayed), Some(spread));
    report.clients = vec![report.clients.swap_remove(rank)];
    report.clients[0].rounds = trained;
    report.clients[0].describe(config, &rows.targets, evaluator.error(&point));
    report.test = test_set.score(|| point);
    Ok(report)
}

/// The objective of the final point, and whether it has converged. If chosen steps have made it
/// worse than a constant, it becomes that.
fn evaluate(
    group: &mut PeerGroup<'_>,
    evaluator: &Evaluator<'_>,
    scaling: &Scaling,
    point: &mut Vec<f64>,
) -> (Objective, bool) {
    let (config, share) = (group.config, group.config.share_of_all(&[group.me]));
    let (sum, scored) = group.sum(Stage::Score, evaluator.score(point, share).to_words());
    let metrics = Metrics::split(&sum).1;
    let mut objective = Objective::at(config, &metrics, config.share_of_all(&scored), point);
    if !config.plan.is_measured() {
        return (objective, false);
    }
    if objective.is_worse_than_start() {
        tracing::warn!("the rounds did no better than a constant, so the model is that");
        (*point, objective.excess) = (scaling.point(&scaling.start()), objective.baseline);
    }
    let own = derivatives(config, evaluator, scaling, point, share);
    let (sum, ids) = group.sum(Stage::Gradient, own);
    let converged = ids.len() == config.members.len() && is_optimal(config, scaling, point, &sum);
    (objective, converged)
}
