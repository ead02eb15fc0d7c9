//! Newton's method and L-BFGS.

use std::sync::Arc;

use rand::RngExt;
use wiresum_trainer::Family;

use super::harness::*;
use super::reference::{gradient, ridge};
use crate::dropout::DropoutPoint;
use crate::learning::{Metrics, accumulate};
use crate::random::seeded;
use crate::{Algorithm, Dropout};

/// The same clients, with other features.
fn with_features(data: &[Vec<Row>], change: impl Fn(&[f64]) -> Vec<f64>) -> Vec<Vec<Row>> {
    let changed = |rows: &Vec<Row>| rows.iter().map(|(y, x)| (*y, change(x))).collect();
    data.iter().map(changed).collect()
}

/// That of a run that must converge.
#[track_caller]
fn optimum(federation: &Federation) -> f64 {
    let finished = federation.run();
    assert!(
        finished.report().converged,
        "{:?}",
        finished.report().history.last()
    );
    finished.report().objective.unwrap()
}

#[test]
fn both_methods_stop_where_the_gradient_of_every_model_vanishes() {
    for &family in Family::ALL {
        for (algorithm, most_rounds) in [(Algorithm::Auto, 10), (Algorithm::Lbfgs, 60)] {
            let data = clients(family, 3, 5);
            let finished = Federation::by_default(family, &data)
                .with(|plan| (plan.algorithm, plan.l2, plan.tol) = (algorithm, 0.01, Some(1e-9)))
                .run();
            let (report, model) = (finished.report(), finished.parameters());
            assert!(
                report.converged && report.rounds <= most_rounds,
                "{report:?}"
            );
            assert!(finished.model().coefficients().fits_f32());
            let pull = |w: &Vec<f64>| w[..5].iter().map(|w| -0.01 * w).chain([0.0]).collect();
            let penalty: Vec<Vec<f64>> = model.iter().map(pull).collect();
            assert_near(&gradient(family, &data.concat(), &model), &penalty, 1e-4);
        }
    }
}

#[test]
fn a_model_too_wide_for_newton_is_trained_by_lbfgs() {
    let wide = Federation::by_default(Family::Logistic, &clients(Family::Logistic, 2, 1024));
    let finished = wide.with(|plan| plan.l2 = 0.1).run();
    assert!(finished.report().converged && finished.report().algorithm == Algorithm::Lbfgs);
}

#[test]
fn dropout_sampling_and_masks_cost_rounds_and_change_no_bit() {
    for algorithm in [Algorithm::Newton, Algorithm::Lbfgs] {
        let plain = Federation::by_default(Family::Poisson, &clients(Family::Poisson, 6, 3))
            .with(|plan| plan.algorithm = algorithm);
        let mut rough =
            plain.with(|plan| (plan.sample, plan.secure, plan.ledger) = (5, true, true));
        rough.dropout = Arc::new(|round, selected, me| {
            Dropout::new(0.3).unwrap().point(0, round, selected, me)
        });
        let (plain, rough) = (plain.run(), rough.run());
        assert!(rough.report().converged && rough.report().rounds >= 2 * plain.report().rounds);
        assert!(plain.bytes() == rough.bytes());
        let audit =
            crate::ledger::verify_file(&rough.path("ledger"), None, Some(&rough.path("model")));
        assert_eq!(audit.unwrap().rounds, rough.report().rounds);
    }
}

#[test]
fn the_part_of_a_total_that_one_secure_round_brings_is_noise() {
    let mut federation = Federation::by_default(Family::Linear, &clients(Family::Linear, 4, 3));
    federation.dropout =
        Arc::new(|round, _, me| (round == 1 && me.0 == 3).then_some(DropoutPoint::Start));
    for secure in [false, true] {
        let finished = federation.with(|plan| plan.secure = secure).run();
        let [mut first, late] =
            [1, 2].map(|round| Metrics::split(&finished.sums[&round].1).0.to_vec());
        let is_readable = |words: &[i32]| words.iter().all(|word| word.unsigned_abs() < 1 << 26);
        assert_eq!([is_readable(&first), is_readable(&late)], [!secure; 2]);
        accumulate(&mut first, &late);
        assert!(is_readable(&first) && Metrics::split(&first).1.clients == 4);
    }
}

#[test]
fn a_model_without_some_client_is_that_of_the_rest_and_has_not_converged() {
    let data = clients(Family::Linear, 4, 5);
    let mut federation = Federation::by_default(Family::Linear, &data);
    federation.dropout =
        Arc::new(|round, _, me| (round > 1 && me.0 == 3).then_some(DropoutPoint::Start));
    let finished = federation.run();
    assert!(!finished.report().converged);
    assert_near(
        &finished.parameters(),
        &[ridge(&data[..3].concat(), 1e-4)],
        1e-5,
    );
}

#[test]
fn a_secure_full_batch_run_shows_no_total_without_a_client_unless_a_threshold_is_given() {
    let mut federation = Federation::by_default(Family::Linear, &clients(Family::Linear, 4, 3))
        .with(|plan| (plan.secure, plan.rounds) = (true, 20));
    // The first sum held all clients, so even one who is in no round must not be left out.
    for (threshold, stays, totals) in [(None, 0, 0), (None, 1, 1), (Some(3), 1, 3)] {
        federation.dropout = Arc::new(move |round, _, me| {
            (round > stays && me.0 == 3).then_some(DropoutPoint::Start)
        });
        let finished = federation.with(|plan| plan.threshold = threshold).run();
        let history = finished.report().history.iter();
        assert_eq!(history.filter_map(|round| round.objective).count(), totals);
        assert!(!finished.report().converged);
    }
}

#[test]
fn columns_that_hide_their_information_give_the_optimum_of_plain_ones() {
    type Disguise = fn(&[f64]) -> Vec<f64>;
    let disguises: [Disguise; 4] = [
        // Times in milliseconds.
        |x| vec![1.7e12 + 8.0 * x[0], x[1], x[2]],
        // The start and the end of short events.
        |x| vec![x[2] * 1e10, x[2] * 1e10 + 8.0 * x[0], x[1]],
        // A total beside its parts, a constant and an empty column.
        |x| {
            vec![
                0.1 * x[0],
                0.7 * x[1],
                0.1 * x[0] + 0.7 * x[1],
                5.0,
                0.0,
                x[2],
            ]
        },
        |x| vec![x[0] * 1e-14, x[1] * 1e14, x[2]],
    ];
    for &family in Family::ALL {
        let data = clients(family, 3, 3);
        let without_penalty =
            |data: &[_]| Federation::by_default(family, data).with(|plan| plan.l2 = 0.0);
        let plain = optimum(&without_penalty(&data));
        for (number, disguise) in disguises.into_iter().enumerate() {
            let found = optimum(&without_penalty(&with_features(&data, disguise)));
            assert!(
                (found - plain).abs() < 1e-5,
                "{family} {number}: {found} is not {plain}"
            );
        }
    }
}

#[test]
fn short_events_in_microseconds_keep_their_durations() {
    let data = clients(Family::Logistic, 3, 3);
    let [plain, stamped] = [0.0, 1.7e15].map(|epoch| {
        let start = |x: &[f64]| epoch + x[2] * 2_f64.powi(40);
        let events = with_features(&data, |x| vec![start(x), start(x) + 128.0 * x[0], x[1]]);
        let finished = Federation::by_default(Family::Logistic, &events).run();
        finished.report().objective.unwrap()
    });
    // Scores that large are rounded in their third decimal.
    assert!((stamped - plain).abs() < 1e-3, "{stamped} is not {plain}");
}

/// With one more row, which has this label, and `huge` in so many columns.
fn with_outlier(family: Family, label: f64, columns: usize, huge: f64) -> Federation {
    let (mut data, mut row) = (clients(family, 3, 3), vec![0.0; 3]);
    row[..columns].fill(huge);
    data[0].push((label, row));
    Federation::by_default(family, &data)
}

#[test]
fn one_huge_cell_does_not_keep_a_run_from_the_optimum() {
    // The right weight is positive, so a row of class 1 ends with no loss, and the others bind.
    let cases = [
        (Family::Logistic, 1.0, 1e9),
        (Family::Logistic, 1.0, 1e20),
        (Family::Logistic, 0.0, 1e20),
        (Family::Softmax, 2.0, 1e20),
        (Family::Svm, 1.0, 1e9),
    ];
    for (family, label, huge) in cases {
        let [found, mild] = [huge, 1e7].map(|huge| optimum(&with_outlier(family, label, 1, huge)));
        assert!((found - mild).abs() < 1e-6, "{family}: {found}, {mild}");
    }
}

#[test]
fn huge_cells_that_hide_the_optimum_do_not_pass_for_convergence() {
    let cases = [
        (Family::Softmax, 0.0, 1, 1e20),
        (Family::Logistic, 0.0, 3, 1e36),
        (Family::Svm, 1.0, 2, 1e20),
        (Family::Poisson, 2.0, 2, 1e15),
        (Family::Linear, 1.0, 2, 1e15),
    ];
    for (family, label, columns, huge) in cases {
        for l2 in [1e-4, 0.0] {
            let run = |huge| with_outlier(family, label, columns, huge).with(|plan| plan.l2 = l2);
            let (finished, mild) = (
                run(huge).with(|plan| plan.rounds = 150).run(),
                optimum(&run(1e5)),
            );
            let (converged, found) = (
                finished.report().converged,
                finished.report().objective.unwrap(),
            );
            assert!(
                !converged || found < mild + 1e-4,
                "{family}: {found}, {mild}"
            );
        }
    }
}

#[test]
fn a_step_that_raises_the_objective_is_undone_even_in_the_last_round() {
    let mut rng = seeded("skewed counts", &[]);
    let mut data = clients(Family::Poisson, 3, 3);
    data.iter_mut()
        .flatten()
        .for_each(|(_, x)| x[2] = rng.random());
    data[0].push((5000.0, vec![0.0, 0.0, 30.0]));
    let federation = Federation::by_default(Family::Poisson, &data).with(|plan| plan.ledger = true);
    let finished = federation.with(|plan| plan.rounds = 2).run();
    let report = finished.report();
    assert!(report.history[1].undone && !report.converged);
    assert!((report.objective.unwrap() - report.history[0].objective.unwrap()).abs() < 1e-5);
    crate::ledger::verify_file(
        &finished.path("ledger"),
        None,
        Some(&finished.path("model")),
    )
    .unwrap();
    assert!(optimum(&federation) < report.objective.unwrap());
}

#[test]
fn separable_classes_with_no_penalty_have_not_converged() {
    let data = [0.0, 1.0].map(|y| vec![(y, vec![y + 1.0]), (y, vec![y + 1.5])]);
    let federation = Federation::by_default(Family::Logistic, &data);
    let finished = federation.with(|plan| plan.l2 = 0.0).run();
    assert!(!finished.report().converged && finished.report().rounds < 20);
    assert!(optimum(&federation) > 0.0);
}
