//! Going on from a checkpoint, with the same workers and with others.

use std::fs;
use std::path::Path;

use crate::common::threads::on_ranks;
use crate::common::{Data, join};
use wiresum_data::{Bits, Source};
use wiresum_trainer::model::{Checkpoint, Files, TrainingTask};
use wiresum_trainer::{Family, Outcome, Parallel, Settings, SolverKind, train};

type Workers = (usize, Parallel);
const ALONE: Workers = (1, Parallel::Model);

#[derive(Clone)]
struct Run {
    files: Files,
    settings: Settings,
}

impl Run {
    /// Data of 8 columns is stored densely, and of 60 sparsely.
    fn new(folder: &Path, family: Family, columns: usize) -> Run {
        let data = Data::generate(family, 120, columns);
        let line = |(index, row): (usize, &Vec<f32>)| {
            let cells = (1..).zip(row).filter(|(_, value)| **value != 0.0);
            let cells: String = cells.map(|(at, value)| format!(" {at}:{value}")).collect();
            format!("{}{cells}\n", data.target(index))
        };
        let text: String = data.rows.iter().enumerate().map(line).collect();
        Run::on(folder, &text, family)
    }

    fn on(folder: &Path, text: &str, family: Family) -> Run {
        fs::write(folder.join("data"), text).unwrap();
        let mut settings = Settings::new(family);
        settings.l2 = 0.01;
        let files = Files::new(Source::new(folder.join("data")));
        Run { files, settings }
    }

    fn with_bits(mut self, bits: u32) -> Run {
        self.files.data.bits = Bits::new(bits).unwrap();
        self
    }

    /// The same run, resumed from and saved to a checkpoint that does not exist yet.
    fn saving(&self) -> Run {
        let mut checkpoint = Checkpoint::new(self.files.data.path.with_file_name("state"));
        checkpoint.resume = true;
        let _ = fs::remove_file(&checkpoint.path);
        let mut run = self.clone();
        run.files.checkpoint = Some(checkpoint);
        run
    }

    fn fit(&self, (ranks, parallel): Workers, epochs: usize) -> Outcome {
        let (mut files, mut settings) = (self.files.clone(), self.settings.clone());
        (files.parallel, settings.epochs) = (parallel, Some(epochs));
        let mut outcomes = on_ranks(ranks, |communicator| {
            let job = TrainingTask::load(communicator, &files, settings.family, drop).unwrap();
            train(communicator, &job.input(), &settings, |_| {}).unwrap()
        });
        match parallel {
            Parallel::Data => outcomes.swap_remove(0),
            _ => join(outcomes),
        }
    }

    /// Stops at the start, and before and after a review of the scales.
    fn assert_exact(&self, workers: Workers) {
        let (unbroken, saving) = (self.fit(workers, 10), self.saving());
        let [.., resumed, again] = [1, 4, 5, 10, 10].map(|epochs| saving.fit(workers, epochs));
        for outcome in [resumed, again] {
            let case = format!("{} {workers:?}", outcome.kernel);
            assert_eq!(objectives(&outcome), objectives(&unbroken), "{case}");
            assert!(outcome.coefficients == unbroken.coefficients, "{case}");
        }
    }
}

fn objectives(outcome: &Outcome) -> Vec<f64> {
    outcome
        .history
        .iter()
        .map(|epoch| epoch.objective)
        .collect()
}

#[test]
fn a_resumed_run_ends_with_the_weights_of_an_unbroken_one() {
    let folder = tempfile::tempdir().unwrap();
    for (&family, columns) in Family::ALL.iter().zip([8, 60, 8, 60, 60]) {
        let run = Run::new(folder.path(), family, columns);
        for workers in [ALONE, (3, Parallel::Model), (2, Parallel::Data)] {
            run.assert_exact(workers);
        }
    }
}

#[test]
fn so_does_one_with_sgd_a_fixed_step_or_few_bits() {
    let folder = tempfile::tempdir().unwrap();
    let plain = Run::new(folder.path(), Family::Logistic, 8);
    let mut runs = [plain.clone(), plain.clone(), plain.with_bits(4)];
    (runs[0].settings.solver, runs[1].settings.step) = (SolverKind::Sgd, Some(0.1));
    for run in runs {
        run.assert_exact((2, Parallel::Model));
        run.assert_exact((2, Parallel::Data));
    }
}

#[test]
fn newton_steps_are_resumed_exactly_and_by_other_workers() {
    let folder = tempfile::tempdir().unwrap();
    for (family, columns) in [(Family::Softmax, 8), (Family::Logistic, 60)] {
        for solver in [SolverKind::Newton, SolverKind::Auto] {
            let mut run = Run::new(folder.path(), family, columns);
            (run.settings.solver, run.settings.tol, run.settings.l2) = (solver, 1e-10, 1e-7);
            for workers in [(3, Parallel::Model), (2, Parallel::Data)] {
                let (unbroken, saving) = (run.fit(workers, 1000), run.saving());
                let last = unbroken.epochs;
                assert!(unbroken.converged && unbroken.passes > last);
                // Some stops fall before Newton's method takes over, and some after.
                for epochs in last.saturating_sub(12)..last {
                    assert!(!saving.fit(workers, epochs).converged);
                }
                for outcome in [1000, 1000].map(|epochs| saving.fit(workers, epochs)) {
                    assert_eq!(objectives(&outcome), objectives(&unbroken), "{solver}");
                    assert!(outcome.converged && outcome.coefficients == unbroken.coefficients);
                }
                run.saving().fit(workers, last - 1);
                let moved = saving.fit(ALONE, 1000);
                assert!(moved.converged && moved.epochs <= last + 1);
            }
        }
    }
}

#[test]
fn state_of_many_pieces_is_restored_exactly() {
    let row = |row: usize| {
        let cell = |cell| format!(" {}:{}", 1 + 100 * cell + row % 15, 1 + (cell + row) % 7);
        format!("{}{}\n", row % 2, (0..700).map(cell).collect::<String>())
    };
    let (folder, text) = (
        tempfile::tempdir().unwrap(),
        (0..20).map(row).collect::<String>(),
    );
    Run::on(folder.path(), &text, Family::Logistic).assert_exact((2, Parallel::Model));
}

#[test]
fn other_workers_go_on_to_the_same_optimum_without_starting_over() {
    let folder = tempfile::tempdir().unwrap();
    for (&family, (columns, bits)) in
        Family::ALL
            .iter()
            .zip([(8, 4), (60, 32), (8, 32), (60, 32), (60, 32)])
    {
        let run = Run::new(folder.path(), family, columns).with_bits(bits);
        let (unbroken, saving) = (run.fit(ALONE, 1000), run.saving());
        let (most, mut last) = (
            unbroken.epochs,
            saving.fit((3, Parallel::Model), unbroken.epochs / 2),
        );
        for (workers, epochs) in [((2, Parallel::Data), most / 2 + 1), (ALONE, 1000)] {
            let next = saving.fit(workers, epochs);
            let (before, after) = (objectives(&last), objectives(&next));
            // A run's last entry is that of its rounded model, and a resumed one measures it anew.
            let end = before.len() - 1;
            assert_eq!(before[..end], after[..end]);
            assert!(
                (after[end] - before[end]).abs() < 1e-4 * before[end].abs(),
                "{family}"
            );
            last = next;
        }
        let error = (last.objective - unbroken.objective) / unbroken.objective;
        assert!(last.converged && error.abs() < 2e-3, "{family}: {error}");
        assert!(
            last.epochs <= most + most / 4 + 3,
            "{family}: {} epochs for {most}",
            last.epochs
        );
    }
}

#[test]
fn format_1_from_an_earlier_solver_is_resumed() {
    let (folder, data) = (
        tempfile::tempdir().unwrap(),
        include_str!("../fixtures/checkpoint-data.libsvm"),
    );
    let mut run = Run::on(folder.path(), data, Family::Softmax);
    (run.settings.class_weights, run.settings.batch) = (Some(vec![1.0, 2.0, 1.0]), Some(4));
    let saving = run.saving();
    let fixture = include_bytes!("../fixtures/version-1.checkpoint");
    fs::write(folder.path().join("state"), fixture).unwrap();

    let as_saved = objectives(&saving.fit(ALONE, 3));
    assert_eq!(as_saved[..2], [0.9998220878871092, 0.9243698763615609]);
    assert!((as_saved[2] - 0.8516935).abs() < 1e-6);
    let (resumed, optimum) = (saving.fit((2, Parallel::Model), 1000), run.fit(ALONE, 1000));
    assert!(resumed.converged && (resumed.objective - optimum.objective).abs() < 3e-4);
}
