//! How a job behaves: repeatability, overlap, its history, and what it refuses.

use crate::common::threads::on_ranks;
use crate::common::{Data, Storage, join, reference};
use wiresum_trainer::{
    Coefficients, Communicator, Error, Family, Input, LocalCommunicator, Outcome, Settings,
    SolverKind, Targets, train,
};

fn logistic() -> (Data, Settings) {
    (
        Data::generate(Family::Logistic, 300, 20),
        Settings::new(Family::Logistic),
    )
}

#[test]
fn timing_does_not_change_the_weights_but_the_seed_does() {
    let (data, mut settings) = logistic();
    settings.micro_batch = Some(4);
    let calm = data.fit(3, Storage::Mixed, &settings);
    let shaken = join(on_ranks(3, |communicator| {
        communicator.jitter = Some(fastrand::Rng::with_seed(communicator.rank() as u64));
        data.train(communicator, Storage::Mixed, &settings).unwrap()
    }));
    assert_eq!(calm.coefficients, shaken.coefficients);
    settings.seed = 1;
    assert_ne!(
        calm.coefficients,
        data.fit(3, Storage::Mixed, &settings).coefficients
    );
}

#[test]
fn micro_batches_of_a_batch_are_in_flight_together() {
    let (data, mut settings) = logistic();
    for (micro_batch, in_flight) in [(8, 8), (32, 2), (64, 1)] {
        (settings.batch, settings.micro_batch) = (Some(64), Some(micro_batch));
        let most = on_ranks(2, |communicator| {
            data.train(communicator, Storage::Dense, &settings).unwrap();
            communicator.most_in_flight
        });
        assert_eq!(most, [in_flight; 2]);
    }
}

#[test]
fn without_the_pipeline_one_sum_is_in_flight_and_the_weights_are_the_same() {
    let (mut data, mut settings) = logistic();
    // These rows widen the fixed-point range, which then narrows again.
    (data.rows[7][0], data.rows[90][19]) = (1e5, -300.0);
    (settings.batch, settings.micro_batch) = (Some(64), Some(4));
    let overlapped = data.fit(2, Storage::Mixed, &settings);
    settings.pipeline = false;
    let serial = join(on_ranks(2, |communicator| {
        let outcome = data.train(communicator, Storage::Mixed, &settings).unwrap();
        assert_eq!(communicator.most_in_flight, 1);
        outcome
    }));
    assert_eq!(overlapped.coefficients, serial.coefficients);
    assert!(0.0 < serial.wait_seconds && serial.wait_seconds < serial.seconds);
    assert_eq!(data.fit(1, Storage::Dense, &settings).wait_seconds, 0.0);
}

#[test]
fn activations_beyond_the_fixed_point_range_are_sent_again() {
    let (mut data, mut settings) = logistic();
    // Two ranks' shares of this row's score are huge, and the row lies on the right side.
    let alone = data.fit(1, Storage::Dense, &settings).coefficients;
    let side = 2.0 * data.target(7) as f32 - 1.0;
    for column in [0, 19] {
        data.rows[7][column] = 1e5 * side * alone.weights[column].signum() as f32;
    }
    settings.micro_batch = Some(4);
    let outcome = data.fit(4, Storage::Mixed, &settings);
    let objective = reference::objective(&data, &settings, &outcome.coefficients);
    assert!(outcome.converged && (outcome.objective - objective).abs() < 1e-4);
    assert!(objective < reference::objective(&data, &settings, &alone) + 1e-3);
}

#[test]
fn each_epoch_is_reported_with_the_objective_of_stopping_there() {
    let (data, mut settings) = logistic();
    let (shard, mut seen) = (
        data.shard(&LocalCommunicator::new(), Storage::Dense),
        Vec::new(),
    );
    let full = train(
        &mut LocalCommunicator::new(),
        &Input::new(&shard, &data.targets),
        &settings,
        |epoch| seen.push(*epoch),
    )
    .unwrap();
    assert_eq!(seen, full.history);
    assert!(seen.iter().map(|epoch| epoch.epoch).eq(1..=full.epochs));
    assert_eq!(seen[full.epochs - 1].objective, full.objective);

    settings.epochs = Some(2);
    let capped = data.fit(1, Storage::Dense, &settings);
    assert_eq!((capped.epochs, capped.converged), (2, false));
    assert!(
        (reference::objective(&data, &settings, &capped.coefficients) - seen[1].objective).abs()
            < 1e-6
    );
}

#[test]
fn sgd_with_a_step_is_the_textbook_update() {
    let data = Data::generate(Family::Linear, 50, 6);
    let mut settings = Settings::new(Family::Linear);
    (settings.solver, settings.step, settings.l2) = (SolverKind::Sgd, Some(0.1), 0.0);
    (settings.batch, settings.epochs) = (Some(50), Some(1));
    let model = data.fit(2, Storage::Mixed, &settings).coefficients;
    for (column, &weight) in model.weights.iter().chain(&model.bias).enumerate() {
        let terms =
            data.rows.iter().enumerate().map(|(row, values)| {
                data.target(row) * f64::from(*values.get(column).unwrap_or(&1.0))
            });
        assert!((weight - 0.1 * terms.sum::<f64>() / 50.0).abs() < 1e-6);
    }
}

#[test]
fn a_step_that_diverges_is_an_error_on_every_rank() {
    for &family in Family::ALL {
        let data = Data::generate(family, 200, 8);
        for (solver, step) in [
            (SolverKind::Saga, 1e3),
            (SolverKind::Sgd, 1e3),
            (SolverKind::Saga, 1e300),
        ] {
            for epochs in [1, 50] {
                let mut settings = Settings::new(family);
                (settings.solver, settings.step, settings.epochs) =
                    (solver, Some(step), Some(epochs));
                for result in on_ranks(3, |communicator| {
                    data.train(communicator, Storage::Mixed, &settings)
                }) {
                    assert!(
                        matches!(result, Err(Error::Diverged { .. })),
                        "{family} {solver} {step}: {result:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_step_too_small_to_move_is_not_taken_for_convergence() {
    let (data, mut settings) = logistic();
    settings.epochs = Some(20);
    for step in [1e-12, 1e-300] {
        settings.step = Some(step);
        assert!(!data.fit(1, Storage::Dense, &settings).converged);
    }
}

fn resume(data: &Data, settings: &Settings, initial: &Coefficients) -> Outcome {
    let shard = data.shard(&LocalCommunicator::new(), Storage::Dense);
    let mut input = Input::new(&shard, &data.targets);
    input.initial = Some(initial);
    train(&mut LocalCommunicator::new(), &input, settings, |_| {}).unwrap()
}

#[test]
fn an_initial_model_is_the_start_and_is_never_made_worse() {
    for &family in Family::ALL {
        let (mut data, mut settings) = (Data::generate(family, 200, 8), Settings::new(family));
        data.map_column(0, |value| value + 2000.0);
        let first = data.fit(1, Storage::Dense, &settings);
        for epochs in [0, 1, 1000] {
            settings.epochs = Some(epochs);
            let again = resume(&data, &settings, &first.coefficients);
            assert!(
                again.objective < first.objective + 1e-6,
                "{family} after {epochs} epochs"
            );
            assert!(epochs > 0 || again.coefficients == first.coefficients);
        }
    }
}

#[test]
fn a_far_initial_model_is_recovered_from() {
    for &family in Family::ALL {
        let (data, settings) = (Data::generate(family, 200, 8), Settings::new(family));
        let best = data.fit(1, Storage::Dense, &settings);
        let mut far = best.coefficients.clone();
        far.weights.iter_mut().for_each(|weight| *weight *= -100.0);
        let again = resume(&data, &settings, &far);
        assert!(
            again.converged && (again.objective - best.objective).abs() < 1e-3,
            "{family}: {}",
            again.objective
        );
    }
}

#[test]
fn targets_that_the_bias_alone_fits_converge_at_once() {
    for (family, rows, value) in [
        (Family::Linear, 1, 5.0),
        (Family::Linear, 40, -2.0),
        (Family::Poisson, 40, 0.0),
    ] {
        let mut data = Data::generate(family, rows, 3);
        data.map_values(|_| value);
        let outcome = data.fit(2, Storage::Mixed, &Settings::new(family));
        assert!(
            outcome.converged && outcome.epochs == 1 && outcome.objective.abs() < 1e-9,
            "{outcome:?}"
        );
    }
}

#[test]
fn ranks_that_differ_are_refused_by_all_with_what_differs() {
    type Change = fn(&mut Data, &mut Settings, &mut [u64; 2]);
    let changes: [(&str, Change); 9] = [
        (
            "--l2: rank 0 has 0.0001, rank 2 has 0.5",
            |_, settings, _| settings.l2 = 0.5,
        ),
        (
            "--model: rank 0 has logistic, rank 2 has svm",
            |_, settings, _| settings.family = Family::Svm,
        ),
        (
            "--batch: rank 0 has none, rank 2 has 8",
            |_, settings, _| settings.batch = Some(8),
        ),
        ("--seed", |_, settings, _| settings.seed = 9),
        ("--class-weight", |_, settings, _| {
            settings.class_weights = Some(vec![1.0, 2.0])
        }),
        ("rows: rank 0 has 300, rank 2 has 299", |data, _, _| {
            *data = Data::generate(Family::Logistic, 299, 20)
        }),
        ("the labels", |data, _, _| {
            data.targets = Data::generate(Family::Logistic, 300, 21).targets
        }),
        ("the data", |_, _, digests| digests[0] = 1),
        ("the initial model", |_, _, digests| digests[1] = 1),
    ];
    for (expected, change) in changes {
        let results = on_ranks(3, |communicator| {
            let ((mut data, mut settings), mut digests) = (logistic(), [0; 2]);
            if communicator.rank() == 2 {
                change(&mut data, &mut settings, &mut digests);
            }
            let shard = data.shard(communicator, Storage::Dense);
            let initial = Coefficients {
                weights: vec![0.0; shard.columns.len()],
                bias: vec![0.0],
            };
            let mut input = Input::new(&shard, &data.targets);
            (input.fingerprint, input.initial, input.initial_fingerprint) =
                (digests[0], Some(&initial), digests[1]);
            train(communicator, &input, &settings, |_| panic!("an epoch ran"))
        });
        for error in results.into_iter().map(Result::unwrap_err) {
            assert!(
                error.is_usage() && error.to_string().contains(expected),
                "{error}"
            );
        }
    }
}

#[test]
fn one_ranks_own_bad_input_stops_the_others_and_is_named() {
    let (data, settings) = logistic();
    let results = on_ranks(2, |communicator| {
        let shard = data.shard(communicator, Storage::Dense);
        let initial = Coefficients {
            weights: vec![[0.0, f64::NAN][communicator.rank()]; 10],
            bias: vec![0.0],
        };
        let mut input = Input::new(&shard, &data.targets);
        input.initial = Some(&initial);
        train(communicator, &input, &settings, |_| {})
    });
    assert!(
        matches!(&results[..], [Err(Error::RankFailed { rank: 1, .. }), Err(Error::Invalid(why))] if why.contains("NaN"))
    );
}

#[test]
fn targets_that_do_not_suit_the_family_are_refused() {
    let classes = |of_row: &[u32], count| Targets::Classes {
        of_row: of_row.to_vec(),
        count,
    };
    for (family, targets, expected) in [
        (
            Family::Logistic,
            classes(&[0, 1, 2], 3),
            "use --model softmax",
        ),
        (Family::Softmax, classes(&[0, 0, 0], 1), "needs two classes"),
        (Family::Svm, classes(&[0, 1, 2], 2), "class 2"),
        (Family::Svm, classes(&[0, 1], 2), "3 rows but 2 labels"),
        (Family::Linear, classes(&[0, 1, 1], 2), "needs numbers"),
        (
            Family::Linear,
            Targets::Values(vec![0.0, f64::NAN, 1.0]),
            "row 2 has the label NaN",
        ),
        (
            Family::Poisson,
            Targets::Values(vec![0.0, 2.0, -1.0]),
            "row 3 has the label -1",
        ),
    ] {
        let data = Data {
            rows: vec![vec![1.0]; 3],
            targets,
        };
        let error = data
            .train(
                &mut LocalCommunicator::new(),
                Storage::Dense,
                &Settings::new(family),
            )
            .unwrap_err();
        assert!(
            error.is_usage() && error.to_string().contains(expected),
            "{error}"
        );
    }
}
