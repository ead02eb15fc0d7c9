//! What keeps local steps from going wrong, with and without privacy.

use rand::RngExt;
use wiresum_trainer::Family;

use super::harness::*;
use crate::learning::Metrics;
use crate::random::seeded;
use crate::{Algorithm, Privacy};

fn objective(federation: &Federation) -> f64 {
    federation.run().report().objective.unwrap()
}

#[test]
fn local_steps_on_skewed_counts_are_undone_where_they_do_harm() {
    let visits = [
        include_str!("../../../../tests/fixtures/federated/visits-0.csv"),
        include_str!("../../../../tests/fixtures/federated/visits-1.csv"),
        include_str!("../../../../tests/fixtures/federated/visits-2.csv"),
    ];
    let federation = Federation::on_files(Family::Poisson, visits.map(String::from).into(), 20);
    for algorithm in [Algorithm::FedAvg, Algorithm::Scaffold] {
        for rounds in [1, 2, 3, 20] {
            let finished = federation
                .with(|plan| (plan.algorithm, plan.rounds) = (algorithm, rounds))
                .run();
            let report = finished.report();
            let kept = report.history.iter().filter(|round| !round.undone);
            let objectives: Vec<_> = kept
                .map(|round| round.objective)
                .chain([report.objective])
                .collect();
            assert!(
                objectives.is_sorted_by(|a, b| b.unwrap() <= a.unwrap() + 1e-5),
                "{objectives:?}"
            );
            assert!(
                rounds < 20 || report.objective.unwrap() < 0.52,
                "{objectives:?}"
            );
        }
    }
}

#[test]
fn scaffold_stops_at_the_optimum_even_with_large_offsets_and_fedavg_says_that_it_is_not_there() {
    let mut data = clients(Family::Linear, 4, 5);
    for (y, x) in data.iter_mut().flatten() {
        (*y, x[0]) = (*y + 1e9, x[0] + 1.7e9);
    }
    let newton = Federation::by_default(Family::Linear, &data).with(|plan| plan.l2 = 0.01);
    let scaffold = newton
        .with(|plan| plan.algorithm = Algorithm::Scaffold)
        .run();
    assert!(scaffold.report().converged && scaffold.report().rounds < 200);
    assert!((scaffold.report().objective.unwrap() - objective(&newton)).abs() < 1e-4);
    let fedavg = newton.with(|plan| (plan.algorithm, plan.rounds) = (Algorithm::FedAvg, 10));
    assert!(!fedavg.run().report().converged);
}

#[test]
fn a_fixed_step_that_ends_far_above_the_start_is_an_error() {
    let mut data = clients(Family::Logistic, 2, 3);
    data.iter_mut().flatten().for_each(|(_, x)| x[2] += 30.0);
    let finished = Federation::new(Family::Logistic, &data, 3)
        .with(|plan| plan.step = Some(0.1))
        .run();
    finished.assert_fails_with_no_model("diverged in round 3");
}

#[test]
fn rounds_do_not_tell_how_often_a_client_has_each_class() {
    let rows = |ones| Vec::from_iter((0..20).map(|row| (f64::from(row < ones), vec![row.into()])));
    let finished = Federation::new(Family::Logistic, &[rows(6), rows(7)], 1).run();
    let baseline = |words: &Vec<i32>| Metrics::split(words).1.baseline;
    let sent: Vec<_> = finished.vectors.values().map(baseline).collect();
    assert_eq!(sent, [0.5, 0.5]);
}

#[test]
fn private_training_needs_no_step_on_raw_features() {
    for family in [Family::Logistic, Family::Linear, Family::Poisson] {
        let mut rng = seeded("raw features", &[]);
        let mut row = || {
            let [a, b, c, noise] = [(); 4].map(|()| rng.random_range(-1.0..1.0_f64));
            let y = match family {
                Family::Linear => 5e4 + 1e4 * (a - b + c + noise),
                Family::Poisson => (2.0 + 0.5 * (a - b + c + noise)).exp().round(),
                _ => f64::from(a - b + c + noise > 0.0),
            };
            (y, vec![60.0 + 20.0 * a, 3e5 + 1e5 * b, 2010.0 + 10.0 * c])
        };
        let data: Vec<Vec<Row>> = (0..16).map(|_| (0..40).map(|_| row()).collect()).collect();
        let privacy = Privacy {
            clip: 1.0,
            noise: 0.5,
            delta: 1e-5,
        };
        let private = Federation::new(family, &data, 10)
            .with(|plan| (plan.secure, plan.privacy) = (true, Some(privacy)))
            .run();
        assert_eq!(private.report().epsilon, Some(privacy.epsilon(10 + 12)));
        let exact = Federation::by_default(family, &data).run();
        let loss = |(y, x): &Row, w: &[f64]| {
            let z = w[3] + x.iter().zip(w).map(|(x, w)| x * w).sum::<f64>();
            match family {
                Family::Linear => 0.5 * (z - y).powi(2),
                Family::Poisson => z.exp() - y * z,
                _ => z.exp().ln_1p() - y * z,
            }
        };
        let model = private.parameters().remove(0);
        let found = data
            .concat()
            .iter()
            .map(|row| loss(row, &model))
            .sum::<f64>()
            / 640.0;
        let (constant, best) = (
            exact.report().history[0].objective,
            exact.report().objective,
        );
        let left = (found - best.unwrap()) / (constant.unwrap() - best.unwrap());
        assert!(left < 0.1, "{family}: {left} of the gain is left");
    }
}

#[test]
fn without_masks_each_client_adds_all_of_the_noise() {
    let privacy = Privacy {
        clip: 1.0,
        noise: 4.0,
        delta: 1e-5,
    };
    let federation = Federation::new(Family::Logistic, &clients(Family::Logistic, 4, 2000), 1)
        .with(|plan| {
            (plan.step, plan.privacy, plan.threshold) = (Some(1e-9), Some(privacy), Some(4))
        });
    for (secure, expected) in [(true, 1.0), (false, 2.0)] {
        let weights = federation
            .with(|plan| plan.secure = secure)
            .run()
            .parameters()
            .remove(0);
        let deviation = (weights.iter().map(|w| w * w).sum::<f64>() / 2001.0).sqrt();
        assert!((deviation / expected - 1.0).abs() < 0.06, "{deviation}");
    }
}
