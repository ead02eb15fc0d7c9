//! Gossip: each peer trains on its own rows, and averages its model with its neighbours'.

mod mailbox;
mod peer_group;
mod setup;
mod topology;

use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Instant;

use wiresum_data::{Destination, Source};

use self::mailbox::{Mailbox, Stage};
use self::peer_group::PeerGroup;
use self::topology::Graph;
pub use self::topology::Topology;
use crate::config::ClientId;

use crate::error::ensure;
use crate::learning::{
    ColumnSummary, Evaluator, GlobalModel, LocalTrainer, Metrics, Objective, Scaling, StopReason,
    diverged, is_optimal, local_derivatives, moments, skewed_columns,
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
pub fn gossip(peer: Peer, dataset: &LocalDataset) -> Result<Report, Error> {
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
    let mut mailbox = Mailbox::open(peer.listener, &addresses, &credentials, peer.timeouts)?;
    let config = setup::agree(
        &mut mailbox,
        &plan,
        topology,
        rank,
        credentials.identity.party(),
        dataset,
    )?;
    let (rows, me) = (dataset.load(&config)?, ClientId(rank as u8));
    let test = peer
        .test
        .map(|source| LocalDataset::load_test(&source, &config))
        .transpose()?;
    let mut group = PeerGroup {
        mailbox,
        config: &config,
        me,
    };
    let share = config.weight([me]) / config.weight(config.ids());

    let chosen = plan.step.is_none();
    let mut pass = 0;
    let measure = |origins: &[f64]| {
        pass += 1;
        let own = moments(&config, &rows, origins, share)?;
        let sum = group.sum_of_all(Stage::Moments(pass), own)?;
        Ok((sum, 1.0, config.weight(config.ids())))
    };
    let scaling = match chosen {
        true => Scaling::new(&config, ColumnSummary::measure(&config, measure)?),
        false => Scaling::raw(&config),
    };
    if let Some(summary) = scaling.summary.as_ref().filter(|_| peer.dropout.is_none()) {
        (skewed_columns(&config, &rows, summary).iter()).for_each(|far| tracing::warn!("{far}"));
    }
    let (mut global, mut model) = (GlobalModel::new(&config, &scaling), scaling.start());
    let (evaluator, shifted) = (
        Evaluator::new(&config, &rows, &scaling),
        rows.less(&scaling.origins)?,
    );
    let (mut trainer, test_set) = (
        LocalTrainer::new(&config, me, &shifted, &scaling, &evaluator)?,
        TestSet::new(&config, &test, &scaling),
    );
    if chosen {
        let own = trainer.score(&model, share)?.append_to(Vec::new());
        global.calibrate(
            &Metrics::split(&group.sum_of_all(Stage::Smoothness, own)?).1,
            1.0,
        );
    }

    let (graph, ids) = (
        Graph::new(topology, plan.clients, plan.seed),
        config.ids().collect::<Vec<_>>(),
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
        let present = (peer.dropout).is_none_or(|it| it.exit(plan.seed, round, &ids, me).is_none());
        if present {
            let (update, metrics) =
                trainer.train_with_backtracking(&model, &global.round_config(&config, round, 1))?;
            ensure!(metrics.diverged == 0, run, "{}", diverged(&config, round));
            report.objective =
                Objective::new(&config, &metrics, 1.0, scaling.weights(&model)).value();
            model
                .iter_mut()
                .zip(update)
                .for_each(|(value, change)| *value += change);
            trained += 1;
        }
        (report.asked, report.survivors) = group.exchange(&graph, round, present, &mut model);
        (report.seconds, report.test) = (
            began.elapsed().as_secs_f64(),
            test_set.score(|| scaling.point(&model)),
        );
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
    ensure!(!has_diverged, run, "{}", diverged(&config, plan.rounds));
    ensure!(
        stayed > 1 || plan.clients == 2,
        run,
        "this peer lost all the others, so it has trained on its own rows alone"
    );
    if stayed < plan.clients {
        tracing::warn!("the model is that of the {stayed} peers who stayed in touch");
    }
    warn_unconverged(
        &config,
        converged.then_some(StopReason::Converged),
        history.len(),
    );
    let mut report = Report::new(&config, history);
    (report.topology, report.aborted_rounds) = (topology.to_string(), 0);
    (report.objective, report.converged) = (objective.value(), converged);
    (report.peers_at_end, report.disagreement) = (Some(stayed), Some(spread));
    report.clients = vec![report.clients.swap_remove(rank)];
    report.clients[0].rounds = trained;
    report.clients[0].describe(&config, &rows.targets, evaluator.error(&point));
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
    let (config, all) = (group.config, group.config.weight(group.config.ids()));
    let share = config.weight([group.me]) / all;
    let (sum, scored) = group.sum(
        Stage::Score,
        evaluator.score(point, share).append_to(Vec::new()),
    );
    let mut objective = Objective::at(
        config,
        &Metrics::split(&sum).1,
        config.weight(scored) / all,
        point,
    );
    if !config.plan.is_measured() {
        return (objective, false);
    }
    if objective.is_worse_than_start() {
        tracing::warn!("the rounds did no better than a constant, so the model is that");
        (*point, objective.excess) = (scaling.point(&scaling.start()), objective.baseline);
    }
    let (sum, probed) = group.sum(
        Stage::Gradient,
        local_derivatives(config, evaluator, scaling, point, share),
    );
    let is_whole = probed.len() == config.members.len();
    (
        objective,
        is_whole && is_optimal(config, scaling, point, &sum),
    )
}
