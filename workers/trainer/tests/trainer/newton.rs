//! Newton steps, and the gap that they prove, on data that fools an estimate.

use crate::common::{Data, Storage, reference};
use crate::convergence::assert_optimal;
use wiresum_trainer::{Family, NonConvergence, Settings, SolverKind, Targets};

const JOBS: [(usize, Storage); 2] = [(1, Storage::Dense), (3, Storage::Mixed)];

fn with(family: Family, solver: SolverKind, l2: f64) -> Settings {
    let mut settings = Settings::new(family);
    (settings.solver, settings.l2) = (solver, l2);
    settings
}

#[test]
fn each_solver_that_converges_reaches_the_optimum_under_any_penalty() {
    for &family in Family::ALL {
        let data = Data::generate(family, 300, 14);
        for (l2, l1) in [(1e-4, 0.0), (0.0, 0.0), (1e-3, 0.02), (0.0, 0.02)] {
            for solver in [SolverKind::Newton, SolverKind::Saga] {
                let mut settings = with(family, solver, l2);
                settings.l1 = l1;
                assert_optimal(&data, &settings);
            }
        }
    }
}

#[test]
fn the_proven_gap_is_never_below_the_true_one_and_meets_any_tolerance() {
    for &family in Family::ALL {
        for (rows, columns, l1) in [(60, 10, 0.0), (60, 10, 0.03), (25, 40, 0.0)] {
            let data = Data::generate(family, rows, columns);
            let mut settings = with(family, SolverKind::Newton, 0.01);
            settings.l1 = l1;
            let optimum = reference::solve(&data, &settings);
            for tol in [0.3, 1e-2, 1e-4, 1e-8] {
                settings.tol = tol;
                let outcome = data.fit(2, Storage::Mixed, &settings);
                let gap =
                    (outcome.objective - optimum.objective) / (optimum.null - optimum.objective);
                let proven = outcome.gap.unwrap();
                assert!(
                    outcome.converged && gap <= proven + 1e-9 && proven <= tol,
                    "{family} {rows} {l1}: {gap}, proven {proven}, for {tol}"
                );
            }
        }
    }
}

/// Whole numbers, so that sums of them are exact.
fn whole(family: Family, rows: usize, columns: usize) -> Data {
    let mut data = Data::generate(family, rows, columns);
    (0..columns).for_each(|column| data.map_column(column, |value| (4.0 * value).round()));
    data
}

/// Hides column 0 in the difference of two large ones: a start, and an end.
fn entangle(data: &Data) -> Data {
    let mut data = data.clone();
    for row in &mut data.rows {
        row[1] *= 65_536.0;
        row[0] += row[1];
    }
    data
}

#[test]
fn a_column_that_hides_in_the_difference_of_two_is_found() {
    for &family in Family::ALL {
        // Without a penalty both have the same scores, and so the same minimum.
        let plain = whole(family, 300, 5);
        let optimum = reference::solve(&plain, &with(family, SolverKind::Auto, 0.0));
        for solver in [SolverKind::Auto, SolverKind::Newton, SolverKind::Saga] {
            for (ranks, storage) in JOBS {
                let mut settings = with(family, solver, 0.0);
                settings.epochs = Some(300);
                let outcome = entangle(&plain).fit(ranks, storage, &settings);
                let gap =
                    (outcome.objective - optimum.objective) / (optimum.null - optimum.objective);
                assert!(
                    outcome.converged == (gap < 1e-4),
                    "{family} {solver}: {gap}"
                );
                assert_eq!(outcome.converged, solver != SolverKind::Saga);
            }
        }
    }
}

#[test]
fn so_is_one_among_too_many_columns_to_factor() {
    let mut data = entangle(&whole(Family::Logistic, 200, 4));
    let narrow = data.fit(1, Storage::Dense, &Settings::new(Family::Logistic));
    // Each further column belongs to one row, and is too faint to matter.
    for (number, row) in data.rows.iter_mut().enumerate() {
        row.resize(4 + 200 * 25, 0.0);
        row[4 + number * 25..][..25].fill(1e-6);
    }
    for ranks in [1, 3] {
        let wide = data.fit(ranks, Storage::Sparse, &Settings::new(Family::Logistic));
        let excess = wide.objective - narrow.objective;
        assert!(wide.converged && excess.abs() < 3e-5, "{excess}");
    }
}

#[test]
fn a_sentinel_of_any_size_costs_only_what_its_row_demands() {
    for family in [
        Family::Logistic,
        Family::Svm,
        Family::Softmax,
        Family::Poisson,
    ] {
        let data = Data::generate(family, 200, 4);
        for (row, size) in (0..12).zip([1e12, -1e20, 1e20, 1e30].into_iter().cycle()) {
            let fit = |size, solver, (ranks, storage)| {
                let mut data = data.clone();
                data.rows[row][row % 3] = size;
                data.fit(ranks, storage, &with(family, solver, 1e-4))
            };
            // At this size the row already has its way, and nothing is hidden yet.
            let expected = fit(1e7_f32.copysign(size), SolverKind::Newton, JOBS[0]);
            for (solver, job) in [SolverKind::Auto, SolverKind::Newton].into_iter().zip(JOBS) {
                let outcome = fit(size, solver, job);
                let excess = outcome.objective - expected.objective;
                assert!(
                    outcome.converged && excess.abs() < 1e-4,
                    "{family} {solver}, {size} in row {row}: {excess}, {:?}",
                    outcome.shortfall
                );
            }
        }
    }
}

#[test]
fn columns_that_are_exactly_collinear_keep_small_weights_without_a_penalty() {
    for &family in Family::ALL {
        let mut data = whole(family, 300, 4);
        let optimum = reference::solve(&data, &with(family, SolverKind::Auto, 0.0));
        for row in &mut data.rows {
            row.extend([row[0] + row[1], 7.0 - 3.0 * row[2], row[3]]);
        }
        for (solver, (ranks, storage)) in
            [SolverKind::Auto, SolverKind::Newton].into_iter().zip(JOBS)
        {
            let outcome = data.fit(ranks, storage, &with(family, solver, 0.0));
            let gap = (outcome.objective - optimum.objective) / (optimum.null - optimum.objective);
            assert!(
                outcome.converged && gap.abs() < 1e-4,
                "{family} {solver}: {gap}"
            );
            assert!(
                outcome
                    .coefficients
                    .weights
                    .iter()
                    .all(|weight| weight.abs() < 100.0)
            );
        }
    }
}

#[test]
fn a_column_that_only_one_row_uses_needs_no_penalty() {
    for family in [Family::Linear, Family::Poisson, Family::Svm] {
        let mut data = Data::generate(family, 100, 4);
        let row = (0..100).find(|&row| data.target(row) > 0.0).unwrap();
        data.map_column(3, |_| 0.0);
        data.rows[row][3] = 1.0;
        assert_optimal(&data, &with(family, SolverKind::Newton, 0.0));
    }
}

#[test]
fn separable_classes_are_told_from_those_that_only_look_so() {
    for family in [Family::Logistic, Family::Softmax] {
        let overlapping = whole(family, 200, 4);
        let (mut wholly, mut in_part, mut sentinel) = (
            overlapping.clone(),
            overlapping.clone(),
            overlapping.clone(),
        );
        for row in 0..200 {
            let class = overlapping.target(row) as f32;
            wholly.rows[row][0] = wholly.rows[row][1] + class;
            in_part.rows[row][0] = in_part.rows[row][1] + f32::from(class == 1.0 && row < 40);
        }
        (0..2).for_each(|row| sentinel.rows[row][row] = 1e20);
        let cases = [
            (wholly, true),
            (in_part, true),
            (overlapping, false),
            (sentinel, false),
        ];
        for (number, (data, is_separable)) in cases.into_iter().enumerate() {
            for (solver, (ranks, storage)) in
                [SolverKind::Auto, SolverKind::Newton].into_iter().zip(JOBS)
            {
                let outcome = data.fit(ranks, storage, &with(family, solver, 0.0));
                let expected = is_separable.then_some(NonConvergence::Separable);
                assert_eq!(
                    outcome.shortfall, expected,
                    "{family} {solver}, case {number}"
                );
                assert!(
                    data.fit(ranks, storage, &with(family, solver, 1e-4))
                        .converged
                );
            }
        }
    }
}

#[test]
fn many_classes_and_columns_converge_with_a_block_for_each_class() {
    let mut data = entangle(&whole(Family::Softmax, 400, 60));
    let Targets::Classes { of_row, count } = &mut data.targets else {
        unreachable!()
    };
    *count = 9;
    (0..)
        .zip(of_row)
        .for_each(|(row, class)| *class += row % 3 * 3);
    let settings = with(Family::Softmax, SolverKind::Newton, 1e-2);
    let [alone, split] = JOBS.map(|(ranks, storage)| data.fit(ranks, storage, &settings));
    assert!(alone.converged && split.converged && alone.passes < 1000);
    assert!((alone.objective - split.objective).abs() < 1e-4);
}
