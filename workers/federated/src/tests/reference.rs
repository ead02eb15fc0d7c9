//! Results that are known without running a federation.

use wiresum_trainer::Family;

use super::harness::*;
use crate::{Algorithm, LocalWork};

fn with_one(x: &[f64]) -> impl Iterator<Item = f64> {
    x.iter().copied().chain([1.0])
}

/// The gradient of the mean loss, from the definitions.
pub fn gradient(family: Family, rows: &[Row], model: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut total = vec![vec![0.0; model[0].len()]; model.len()];
    for (y, x) in rows {
        let z: Vec<f64> = model
            .iter()
            .map(|w| w.iter().zip(with_one(x)).map(|(w, x)| w * x).sum())
            .collect();
        let sign = 2.0 * y - 1.0;
        for (output, total) in total.iter_mut().enumerate() {
            let residual = match family {
                Family::Logistic => -sign / (1.0 + (sign * z[0]).exp()),
                Family::Linear => z[0] - y,
                Family::Svm => -2.0 * sign * (1.0 - sign * z[0]).max(0.0),
                Family::Poisson => z[0].exp() - y,
                _ => {
                    z[output].exp() / z.iter().map(|z| z.exp()).sum::<f64>()
                        - f64::from(output as f64 == *y)
                }
            };
            total
                .iter_mut()
                .zip(with_one(x))
                .for_each(|(sum, x)| *sum += residual * x / rows.len() as f64);
        }
    }
    total
}

#[test]
fn fedavg_with_one_full_batch_step_is_central_gradient_descent() {
    // With 200 features, of which most are made zero, the sparse kernel runs.
    for (&family, features) in Family::ALL
        .iter()
        .flat_map(|family| [(family, 5), (family, 200)])
    {
        let (mut data, step, l2) = (clients(family, 3, features), 0.1, 0.05);
        for (number, (_, x)) in data.iter_mut().flatten().enumerate() {
            (5..features)
                .filter(|column| (column + number) % 40 != 0)
                .for_each(|column| x[column] = 0.0);
        }
        let finished = Federation::new(family, &data, 8).with(|plan| {
            (plan.step, plan.work, plan.batch, plan.l2) =
                (Some(step), LocalWork::Steps(1), Some(1000), l2);
        });
        let mut central = vec![vec![0.0; features + 1]; family.outputs(3)];
        for _ in 0..8 {
            let gradient = gradient(family, &data.concat(), &central);
            for (w, g) in central.iter_mut().zip(gradient) {
                // As in the trainer, the penalty's step is implicit.
                let shrink = |column| {
                    if column < features {
                        1.0 + step * l2
                    } else {
                        1.0
                    }
                };
                (0..=features)
                    .for_each(|column| w[column] = (w[column] - step * g[column]) / shrink(column));
            }
        }
        assert_near(&finished.run().parameters(), &central, 1e-5);
    }
}

#[test]
fn fedprox_with_no_pull_is_fedavg_and_with_one_stays_nearer_the_start() {
    let data = clients(Family::Logistic, 3, 5);
    for step in [None, Some(0.2)] {
        let fedavg = Federation::new(Family::Logistic, &data, 3).with(|plan| plan.step = step);
        let fedprox = |mu| {
            fedavg
                .with(|plan| (plan.algorithm, plan.mu) = (Algorithm::FedProx, mu))
                .run()
        };
        let (fedavg, length) = (fedavg.run(), |finished: &Finished| {
            finished.parameters()[0].iter().map(|w| w * w).sum::<f64>()
        });
        assert_eq!(fedprox(0.0).bytes(), fedavg.bytes());
        assert!(length(&fedprox(5.0)) < 0.2 * length(&fedavg));
    }
}

/// Solves the normal equations.
pub fn ridge(rows: &[Row], l2: f64) -> Vec<f64> {
    let size = rows[0].1.len() + 1;
    let mut system = vec![vec![0.0; size + 1]; size];
    for (y, x) in rows {
        for (equation, a) in system.iter_mut().zip(with_one(x)) {
            equation
                .iter_mut()
                .zip(with_one(x).chain([*y]))
                .for_each(|(sum, b)| *sum += a * b / rows.len() as f64);
        }
    }
    (0..size - 1).for_each(|at| system[at][at] += l2);
    for pivot in 0..size {
        let own = system[pivot].clone();
        for (_, equation) in system.iter_mut().enumerate().filter(|(at, _)| *at != pivot) {
            let factor = equation[pivot] / own[pivot];
            equation
                .iter_mut()
                .zip(&own)
                .for_each(|(value, own)| *value -= factor * own);
        }
    }
    (0..size)
        .map(|at| system[at][size] / system[at][at])
        .collect()
}

#[test]
fn scaffold_reaches_the_central_optimum_of_ridge_regression_and_fedavg_does_not() {
    let data = clients(Family::Linear, 4, 5);
    let optimum = [ridge(&data.concat(), 0.01)];
    let fedavg = Federation::new(Family::Linear, &data, 150).with(|plan| plan.l2 = 0.01);
    let scaffold = fedavg.with(|plan| plan.algorithm = Algorithm::Scaffold);
    assert_near(
        &scaffold
            .with(|plan| plan.batch = Some(8))
            .run()
            .parameters(),
        &optimum,
        1e-4,
    );
    assert_near(
        &scaffold.with(|plan| plan.sample = 3).run().parameters(),
        &optimum,
        1e-4,
    );
    assert_near(
        &scaffold
            .with(|plan| (plan.step, plan.batch) = (Some(0.1), Some(1000)))
            .run()
            .parameters(),
        &optimum,
        1e-4,
    );
    let drifted = fedavg.with(|plan| plan.step = Some(0.1)).run().parameters();
    assert!(
        drifted[0]
            .iter()
            .zip(&optimum[0])
            .any(|(a, b)| (a - b).abs() > 1e-2)
    );
}

#[test]
fn scaffold_finds_the_optimum_of_every_model_on_features_of_wildly_different_scales() {
    for &family in Family::ALL {
        let data = clients(family, 3, 4);
        let stretch = |(y, x): &Row| (*y, vec![x[0] * 4096.0 + 1e6, x[1] / 1024.0, x[2], x[3]]);
        let wild: Vec<Vec<Row>> = data
            .iter()
            .map(|rows| rows.iter().map(stretch).collect())
            .collect();
        let finished = Federation::new(family, &wild, 120)
            .with(|plan| (plan.algorithm, plan.l2) = (Algorithm::Scaffold, 0.0))
            .run();
        let unstretch =
            |w: &Vec<f64>| vec![w[0] * 4096.0, w[1] / 1024.0, w[2], w[3], w[4] + w[0] * 1e6];
        let model: Vec<_> = finished.parameters().iter().map(unstretch).collect();
        assert_near(
            &gradient(family, &data.concat(), &model),
            &vec![vec![0.0; 5]; model.len()],
            2e-3,
        );
    }
}

#[test]
fn the_secure_sum_and_model_equal_the_plain_ones_bit_for_bit() {
    let plain = Federation::new(Family::Softmax, &clients(Family::Softmax, 5, 300), 4);
    let variants = [
        plain.clone(),
        plain.with(|plan| (plan.algorithm, plan.sample) = (Algorithm::Scaffold, 3)),
    ];
    for variant in variants {
        let (plain, secure) = (variant.run(), variant.with(|plan| plan.secure = true).run());
        secure.assert_each_sum_is_that_of_its_survivors();
        assert!(plain.sums.len() == 4 && plain.sums == secure.sums);
        assert!(plain.bytes() == secure.bytes());
    }
}

#[test]
fn an_update_beyond_the_range_is_counted_and_the_range_widens() {
    let mut data = clients(Family::Linear, 2, 3);
    data.iter_mut().flatten().for_each(|(y, _)| *y *= 1e6);
    let federation = Federation::new(Family::Linear, &data, 60);
    let finished = federation
        .with(|plan| {
            (plan.step, plan.secure, plan.algorithm, plan.l2) =
                (Some(0.1), true, Algorithm::Scaffold, 0.0)
        })
        .run();
    let history = &finished.report().history;
    assert!(history[0].clipped > 0 && finished.report().clipped >= history[0].clipped);
    assert!(history[4..].iter().all(|round| round.clipped == 0));
    assert_near(&finished.parameters(), &[ridge(&data.concat(), 0.0)], 1e3);
}

#[test]
fn a_step_that_is_too_large_is_an_error_and_leaves_no_model() {
    let finished = Federation::new(Family::Linear, &clients(Family::Linear, 2, 3), 50)
        .with(|plan| plan.step = Some(1e3))
        .run();
    finished.assert_fails_with_no_model("give a smaller --step");
}
