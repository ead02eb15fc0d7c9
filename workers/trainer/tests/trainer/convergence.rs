//! With default settings, training reaches the optimum that an independent solver finds.

use crate::common::{Data, Storage, reference};
use wiresum_trainer::{Error, Family, LocalCommunicator, Outcome, Settings, SolverKind, Targets};

const JOBS: [(usize, Storage); 4] = [
    (1, Storage::Dense),
    (1, Storage::Sparse),
    (3, Storage::Mixed),
    (8, Storage::Mixed),
];

/// Measures the gap from the model with a bias alone, which is stricter than from zero.
pub fn assert_optimal(data: &Data, settings: &Settings) -> Vec<Outcome> {
    let optimum = reference::solve(data, settings);
    let gain = optimum.null - optimum.objective;
    let check = |(ranks, storage)| {
        let outcome = data.fit(ranks, storage, settings);
        let case = format!(
            "{} on {ranks} {storage:?} after {} epochs",
            settings.family, outcome.epochs
        );
        let objective = reference::objective(data, settings, &outcome.coefficients);
        let gap = (objective - optimum.objective) / gain;
        assert!(
            outcome.converged && gap.abs() < 1e-4,
            "{case}: gap {gap}, converged {}",
            outcome.converged
        );
        assert!(
            (outcome.objective - objective).abs() < 1e-10 * gain,
            "{case}: reported {}, true {objective}",
            outcome.objective
        );
        outcome
    };
    JOBS.into_iter().map(check).collect()
}

#[test]
fn every_family_reaches_the_optimum() {
    for &family in Family::ALL {
        assert_optimal(&Data::generate(family, 400, 24), &Settings::new(family));
    }
}

#[test]
fn wild_scales_offsets_and_constant_columns_do_no_harm() {
    for &family in Family::ALL {
        let mut data = Data::generate(family, 400, 12);
        data.map_column(0, |value| 1.7e9 + 1e6 * value);
        data.map_column(1, |value| (2000.0 + 5.0 * value).round());
        data.map_column(2, |value| 1e-20 * value);
        data.map_column(3, |value| 1e25 * value);
        data.map_column(4, |_| 7.0);
        data.map_column(5, |_| 0.0);
        data.map_column(6, |value| 1e6 * value);
        for l2 in [0.0, 1e-4] {
            let mut settings = Settings::new(family);
            settings.l2 = l2;
            assert_optimal(&data, &settings);
        }
    }
}

#[test]
fn targets_of_any_size_are_fitted() {
    type Map = fn(f64) -> f64;
    let cases: [(_, Map); 4] = [
        (Family::Linear, |y| 1e-6 * y),
        (Family::Linear, |y| 1e9 + 1e6 * y),
        (Family::Poisson, |y| 1e-2 * y),
        (Family::Poisson, |y| 1e9 * y),
    ];
    for (family, map) in cases {
        let mut data = Data::generate(family, 300, 8);
        data.map_values(map);
        assert_optimal(&data, &Settings::new(family));
    }
}

#[test]
fn a_nearly_flat_direction_does_not_end_training_early() {
    // The targets follow the small difference between two columns that are almost the same.
    let mut data = Data::generate(Family::Linear, 600, 2);
    let hidden: Vec<f64> = data.rows.iter().map(|row| row[1].into()).collect();
    data.rows
        .iter_mut()
        .for_each(|row| row[1] = row[0] + 0.003 * row[1]);
    data.targets = Targets::Values(hidden);
    let mut settings = Settings::new(Family::Linear);
    settings.l2 = 0.0;
    let outcome = data.fit(1, Storage::Dense, &settings);
    let (early, last) = (outcome.history[5].objective, outcome.objective);
    assert!(
        early > 0.99 * outcome.history[3].objective,
        "there is a plateau"
    );
    assert!(
        outcome.converged && last < 1e-3 * early,
        "{last} after {early}"
    );
}

#[test]
fn one_huge_value_does_not_hide_the_rest_of_its_column() {
    for family in [Family::Logistic, Family::Svm] {
        let mut data = Data::generate(family, 400, 6);
        let mut settings = Settings::new(family);
        settings.micro_batch = Some(4);
        let clean = reference::solve(&data, &settings);
        // A code for "missing", in a row that it puts far on the right side of the boundary.
        let strength = |&column: &usize| clean.weights[column].abs().to_bits();
        let column = (0..6).max_by_key(strength).unwrap();
        let right = |&row: &usize| (data.target(row) == 1.0) == (clean.weights[column] > 0.0);
        let row = (0..400).find(right).unwrap();
        data.rows[row][column] = 99_999_999.0;
        for (ranks, storage) in [(1, Storage::Dense), (3, Storage::Mixed)] {
            // The row now costs the clean model nothing, so the optimum is no higher than before.
            let outcome = data.fit(ranks, storage, &settings);
            let objective = reference::objective(&data, &settings, &outcome.coefficients);
            assert!(
                (outcome.objective - objective).abs() < 1e-5,
                "{family} on {ranks}: reported {}, true {objective}",
                outcome.objective
            );
            let gap = (objective - clean.objective) / (clean.null - clean.objective);
            assert!(
                outcome.converged && gap < 1e-4,
                "{family} on {ranks}: gap {gap} after {} epochs",
                outcome.epochs
            );
        }
    }
}

#[test]
fn a_step_that_keeps_a_bounded_loss_high_fails_long_before_the_cap() {
    let mut settings = Settings::new(Family::Logistic);
    settings.step = Some(300.0);
    let data = Data::generate(Family::Logistic, 300, 8);
    let result = data.train(&mut LocalCommunicator::new(), Storage::Dense, &settings);
    assert!(
        matches!(result, Err(Error::Diverged { epoch, .. }) if epoch < 1000),
        "{:?}",
        result.map(|outcome| outcome.objective)
    );
}

#[test]
fn l1_gives_exact_zeros_where_the_optimum_has_them() {
    for &family in Family::ALL {
        let data = Data::generate(family, 400, 30);
        let mut settings = Settings::new(family);
        settings.l1 = 0.04;
        let optimum = reference::solve(&data, &settings);
        let zeros = optimum
            .weights
            .iter()
            .filter(|&&weight| weight == 0.0)
            .count();
        assert!(zeros >= 5, "{family}: only {zeros} zeros to find");
        for outcome in assert_optimal(&data, &settings) {
            let pairs = outcome.coefficients.weights.iter().zip(&optimum.weights);
            let differing = pairs
                .filter(|&(&ours, &best)| (ours == 0.0) != (best == 0.0))
                .count();
            assert!(
                differing <= 1,
                "{family}: {differing} weights differ in being zero"
            );
        }
    }
}

#[test]
fn class_weights_change_the_objective_as_documented() {
    for (family, weights) in [
        (Family::Logistic, vec![1.0, 50.0]),
        (Family::Svm, vec![0.3, 0.1]),
        (Family::Softmax, vec![4.0, 0.5, 1.0]),
    ] {
        let mut settings = Settings::new(family);
        settings.class_weights = Some(weights);
        settings.l2 = 0.01;
        assert_optimal(&Data::generate(family, 400, 10), &settings);
    }
}

/// Rows of 400 independent features, with random classes.
fn wide(rows: usize) -> Data {
    let mut random = fastrand::Rng::with_seed(5);
    let mut row = |_| (0..400).map(|_| 2.0 * random.f32() - 1.0).collect();
    Data {
        rows: (0..rows).map(&mut row).collect(),
        targets: Targets::Classes {
            of_row: (0..rows).map(|_| random.u32(..2)).collect(),
            count: 2,
        },
    }
}

#[test]
fn wide_data_is_near_its_optimum_after_a_few_epochs() {
    for ranks in [1, 3] {
        let outcome = wide(200).fit(ranks, Storage::Dense, &Settings::new(Family::Logistic));
        let gap = outcome.history[4].objective - outcome.objective;
        assert!(outcome.converged && gap < 5e-3, "gap {gap}");
    }
}

#[test]
fn a_first_step_too_large_for_wide_data_is_soon_cut_back() {
    // The rows look independent, but each comes three times, with labels that often disagree.
    let mut data = wide(300);
    for row in 100..300 {
        data.rows[row] = data.rows[row % 100].clone();
    }
    let outcome = data.fit(1, Storage::Dense, &Settings::new(Family::Logistic));
    assert!(
        outcome.converged && outcome.epochs < 150,
        "{} epochs",
        outcome.epochs
    );
}

#[test]
fn tiny_shapes_train() {
    for (rows, columns) in [(3, 2), (9, 1), (12, 40)] {
        let mut settings = Settings::new(Family::Linear);
        settings.l2 = 0.01;
        assert_optimal(&Data::generate(Family::Linear, rows, columns), &settings);
    }
}

#[test]
fn any_batch_and_micro_batch_reach_the_optimum() {
    let data = Data::generate(Family::Logistic, 150, 10);
    for (batch, micro_batch) in [(1, 1), (50, 7), (usize::MAX, 1000)] {
        let mut settings = Settings::new(Family::Logistic);
        (settings.batch, settings.micro_batch) = (Some(batch), Some(micro_batch));
        assert_optimal(&data, &settings);
    }
}

#[test]
fn large_data_sorted_by_label_trains_as_well_as_shuffled() {
    // Large enough to be read in runs of neighbouring rows.
    let shuffled = Data::generate(Family::Logistic, 40_000, 220);
    let mut order: Vec<_> = (0..40_000).collect();
    order.sort_by_key(|&row| shuffled.target(row) as u32);
    let sorted = Data {
        rows: order
            .iter()
            .map(|&row| shuffled.rows[row].clone())
            .collect(),
        targets: Targets::Classes {
            of_row: order
                .iter()
                .map(|&row| shuffled.target(row) as u32)
                .collect(),
            count: 2,
        },
    };
    let [shuffled, sorted] = [shuffled, sorted]
        .map(|data| data.fit(1, Storage::Dense, &Settings::new(Family::Logistic)));
    assert!(
        sorted.converged && sorted.epochs <= 2 * shuffled.epochs,
        "{} and {} epochs",
        sorted.epochs,
        shuffled.epochs
    );
    assert!((sorted.objective - shuffled.objective).abs() < 1e-4);
}

#[test]
fn sgd_with_no_step_given_gets_close() {
    for &family in Family::ALL {
        let data = Data::generate(family, 400, 12);
        let mut settings = Settings::new(family);
        settings.solver = SolverKind::Sgd;
        let optimum = reference::solve(&data, &settings);
        let gap = (data.fit(2, Storage::Mixed, &settings).objective - optimum.objective)
            / (optimum.null - optimum.objective);
        assert!(gap < 1e-2, "{family}: gap {gap}");
    }
}

#[test]
fn saga_with_a_fixed_step_reaches_the_optimum() {
    for &family in Family::ALL {
        let mut settings = Settings::new(family);
        (settings.step, settings.l2) = (Some(0.03), 0.01);
        assert_optimal(&Data::generate(family, 300, 8), &settings);
    }
}
