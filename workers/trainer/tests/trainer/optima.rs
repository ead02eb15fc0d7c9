//! Real data sets reach their known optima with 1, 3 and 8 workers, and with data parallelism.

use std::path::Path;

use crate::common::join;
use crate::common::threads::on_ranks;
use serde_json::Value;
use wiresum_data::Source;
use wiresum_trainer::model::{Files, TrainingTask};
use wiresum_trainer::{Parallel, Settings, train};

/// The minimum of a problem, as a solver in `f64` that shares nothing with the trainer found it.
struct Known<'a> {
    file: &'a Path,
    model: &'a str,
    l2: f64,
    optimum: f64,
}

fn assert_reached(known: Known<'_>) {
    let mut files = Files::new(Source::new(known.file));
    let mut settings = Settings::new(known.model.parse().unwrap());
    settings.l2 = known.l2;
    let mut fit = |ranks, parallel, epochs| {
        (settings.seed, settings.epochs, files.parallel) = (ranks as u64, epochs, parallel);
        let mut outcomes = on_ranks(ranks, |communicator| {
            let job = TrainingTask::load(communicator, &files, settings.family, |_| {}).unwrap();
            train(communicator, &job.input(), &settings, |_| {}).unwrap()
        });
        match parallel {
            Parallel::Data => outcomes.swap_remove(0),
            _ => join(outcomes),
        }
    };
    let gain = fit(1, Parallel::Model, Some(0)).objective - known.optimum;
    // news20's gradient has a million words, and it takes thousands of batches.
    let by_rows = (!known.file.ends_with("news20.t")).then_some((3, Parallel::Data));
    let jobs = [1, 3, 8].map(|ranks| (ranks, Parallel::Model));
    for (ranks, parallel) in jobs.into_iter().chain(by_rows) {
        let outcome = fit(ranks, parallel, None);
        let (gap, proven) = (
            (outcome.objective - known.optimum) / gain,
            outcome.gap.unwrap(),
        );
        assert!(
            outcome.converged && -1e-8 < gap && gap < proven + 1e-8 && proven <= 1e-4,
            "{:?} on {ranks} by {parallel}: gap {gap}, proven {proven}",
            known.file
        );
    }
}

#[test]
fn statlog_heart_reaches_its_optimum() {
    let file = Path::new("/usr/share/doc/liblinear-tools/examples/heart_scale");
    if wiresum_testkit::require(file.is_file(), "the package liblinear-tools") {
        assert_reached(Known {
            file,
            model: "logistic",
            l2: 0.01,
            optimum: 0.3695956381,
        });
    }
}

#[test]
#[ignore = "slow: run by make test-all"]
fn fashion_mnist_reaches_its_optimum() {
    if let Some(folder) = wiresum_testkit::fashion_mnist() {
        assert_reached(Known {
            file: &folder.join("train-images-idx3-ubyte.gz"),
            model: "softmax",
            l2: 1e-4,
            optimum: 0.3794770784,
        });
    }
}

fn assert_reference_sets(wanted: impl Fn(&str) -> bool) {
    let Some(folder) = wiresum_testkit::reference_data() else {
        return;
    };
    let rows: Vec<Value> =
        serde_json::from_slice(&std::fs::read(folder.join("optima.json")).unwrap()).unwrap();
    let rows = rows.iter().map(|row| (row["file"].as_str().unwrap(), row));
    let rows: Vec<_> = rows.filter(|(file, _)| wanted(file)).collect();
    assert!(!rows.is_empty());
    for (file, row) in rows {
        assert_reached(Known {
            file: &folder.join(file),
            model: row["model"].as_str().unwrap(),
            l2: row["l2"].as_f64().unwrap(),
            optimum: row["optimum"].as_f64().unwrap(),
        });
    }
}

#[test]
fn small_reference_sets_reach_their_optima() {
    assert_reference_sets(|file| !["news20.t", "fashion-mnist"].contains(&file));
}

#[test]
#[ignore = "slow: run by make test-all"]
fn news20_reaches_its_optimum() {
    assert_reference_sets(|file| file == "news20.t");
}
