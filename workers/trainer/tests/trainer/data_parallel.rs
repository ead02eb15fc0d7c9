//! Data parallelism solves the same problems as model parallelism, with equal weights on all ranks.

use crate::common::threads::on_ranks;
use crate::common::{Data, Storage, reference};
use wiresum_trainer::{
    Coefficients, Communicator, Error, Family, Input, LocalCommunicator, Outcome, Parallel,
    Settings, SolverKind, train,
};

const JOBS: [(usize, Storage); 3] = [
    (2, Storage::Dense),
    (3, Storage::Sparse),
    (7, Storage::Sparse),
];

fn train_rank(
    data: &Data,
    communicator: &mut impl Communicator,
    storage: Storage,
    (settings, initial): (&Settings, Option<&Coefficients>),
) -> Result<Outcome, Error> {
    let shard = data.shard_of_rows(communicator, storage);
    let mut input = Input::new(&shard, &data.targets);
    (input.parallel, input.initial) = (Parallel::Data, initial);
    train(communicator, &input, settings, |_| {})
}

/// The outcome, on which all ranks must agree bit for bit.
fn fit(data: &Data, (ranks, storage): (usize, Storage), settings: &Settings) -> Outcome {
    let mut outcomes = on_ranks(ranks, |communicator| {
        train_rank(data, communicator, storage, (settings, None)).unwrap()
    });
    for outcome in &outcomes {
        assert_eq!(outcome.coefficients, outcomes[0].coefficients);
        assert_eq!(outcome.objective, outcomes[0].objective);
    }
    outcomes.swap_remove(0)
}

fn assert_optimal(data: &Data, jobs: &[(usize, Storage)], settings: &Settings) {
    let optimum = reference::solve(data, settings);
    let gain = optimum.null - optimum.objective;
    for &job in jobs {
        let outcome = fit(data, job, settings);
        let objective = reference::objective(data, settings, &outcome.coefficients);
        let (gap, epochs) = ((objective - optimum.objective) / gain, outcome.epochs);
        let case = format!("{} on {job:?}: gap {gap} after {epochs}", settings.family);
        assert!(outcome.converged && gap.abs() < 1e-4, "{case}");
        assert!(
            (outcome.objective - objective).abs() < 1e-5 * gain,
            "{case}"
        );
    }
}

#[test]
fn every_family_reaches_the_optimum() {
    for &family in Family::ALL {
        assert_optimal(
            &Data::generate(family, 400, 24),
            &JOBS,
            &Settings::new(family),
        );
    }
}

#[test]
fn l1_and_class_weights_reach_the_optimum() {
    let mut settings = Settings::new(Family::Softmax);
    (settings.l1, settings.class_weights) = (0.01, Some(vec![3.0, 1.0, 0.5]));
    assert_optimal(&Data::generate(Family::Softmax, 300, 40), &JOBS, &settings);
}

#[test]
fn wild_scales_and_outliers_do_no_harm() {
    for &family in Family::ALL {
        let mut data = Data::generate(family, 400, 12);
        data.map_column(0, |value| 1.7e9 + 1e6 * value);
        data.map_column(2, |value| 1e-20 * value);
        data.map_column(3, |value| 1e25 * value);
        data.map_column(4, |_| 7.0);
        data.map_column(5, |_| 0.0);
        data.rows[17][1] *= 1e6;
        assert_optimal(&data, &JOBS[..2], &Settings::new(family));
    }
}

#[test]
fn workers_may_outnumber_the_rows_of_a_batch_and_of_the_data() {
    let mut settings = Settings::new(Family::Linear);
    (settings.l2, settings.batch) = (0.5, Some(2));
    let jobs = [(7, Storage::Dense), (7, Storage::Sparse)];
    assert_optimal(&Data::generate(Family::Linear, 5, 6), &jobs, &settings);
}

#[test]
fn a_batch_counts_the_rows_of_all_workers() {
    // With every row in one batch their order does not matter, so both take the same steps.
    let data = Data::generate(Family::Logistic, 90, 30);
    for solver in [SolverKind::Saga, SolverKind::Sgd] {
        let mut settings = Settings::new(Family::Logistic);
        (settings.solver, settings.step) = (solver, Some(0.3));
        (settings.batch, settings.epochs) = (Some(90), Some(5));
        for job in JOBS {
            let alone = data
                .train(&mut LocalCommunicator::new(), job.1, &settings)
                .unwrap();
            let shared = fit(&data, job, &settings).coefficients.weights;
            for (shared, alone) in shared.iter().zip(alone.coefficients.weights) {
                assert!((shared - alone).abs() < 1e-5, "{solver} on {job:?}");
            }
        }
    }
}

#[test]
fn a_batch_takes_one_sum() {
    let data = Data::generate(Family::Logistic, 640, 24);
    let sums = |epochs| {
        let mut settings = Settings::new(Family::Logistic);
        (settings.batch, settings.epochs) = (Some(4), Some(epochs));
        on_ranks(2, |communicator| {
            train_rank(&data, communicator, Storage::Dense, (&settings, None)).unwrap();
            let ticket = communicator.start_sum(&[]).unwrap();
            communicator.wait_sum(ticket, &mut []).unwrap();
            ticket
        })[0]
    };
    let of_two_epochs = sums(7) - sums(5);
    assert!((320..335).contains(&of_two_epochs), "{of_two_epochs}");
}

#[test]
fn training_starts_from_the_initial_model() {
    let (data, mut settings) = (
        Data::generate(Family::Svm, 200, 24),
        Settings::new(Family::Svm),
    );
    let first = fit(&data, JOBS[0], &settings);
    settings.epochs = Some(0);
    let start = (&settings, Some(&first.coefficients));
    for again in on_ranks(3, |communicator| {
        train_rank(&data, communicator, Storage::Sparse, start)
    }) {
        assert!((again.unwrap().objective - first.objective).abs() < 1e-6);
    }
}

#[test]
fn divergence_fails_on_every_rank() {
    let (data, mut settings) = (
        Data::generate(Family::Linear, 200, 8),
        Settings::new(Family::Linear),
    );
    settings.step = Some(1e6);
    for (ranks, storage) in JOBS {
        for result in on_ranks(ranks, |communicator| {
            train_rank(&data, communicator, storage, (&settings, None))
        }) {
            assert!(matches!(result, Err(Error::Diverged { .. })), "{result:?}");
        }
    }
}

#[test]
fn ranks_that_store_their_rows_differently_are_refused() {
    let (data, settings) = (
        Data::generate(Family::Svm, 20, 8),
        Settings::new(Family::Svm),
    );
    for result in on_ranks(2, |communicator| {
        train_rank(&data, communicator, Storage::Mixed, (&settings, None))
    }) {
        let message = result.unwrap_err().to_string();
        assert!(
            message.contains("rank 0 has 8 dense, rank 1 has 8 sparse"),
            "{message}"
        );
    }
}
