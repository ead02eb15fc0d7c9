//! The reference data sets reach their published optima with 1, 3 and 8 workers, and with
//! data parallelism.

use std::path::Path;

use crate::common::join;
use crate::common::threads::on_ranks;
use serde_json::Value;
use wiresum_data::Source;
use wiresum_workers::model::{Files, Job};
use wiresum_workers::{Parallel, Settings, train};

fn assert_optima(wanted: impl Fn(&str) -> bool, source: impl Fn(&Path, &str) -> Source) {
    let Some(folder) = wiresum_testkit::reference_data() else {
        return;
    };
    let rows: Vec<Value> =
        serde_json::from_slice(&std::fs::read(folder.join("optima.json")).unwrap()).unwrap();
    let rows: Vec<_> = rows
        .iter()
        .filter(|row| wanted(row["file"].as_str().unwrap()))
        .collect();
    assert!(!rows.is_empty());
    for row in rows {
        let number = |key: &str| row[key].as_f64().unwrap();
        let mut files = Files::new(source(&folder, row["file"].as_str().unwrap()));
        let mut settings = Settings::new(row["model"].as_str().unwrap().parse().unwrap());
        settings.l2 = number("l2");
        let jobs = [1, 3, 8].map(|ranks| (ranks, Parallel::Model));
        // news20's gradient has a million words, and it takes thousands of batches.
        let by_rows = (row["file"] != "news20.t").then_some((3, Parallel::Data));
        for (ranks, parallel) in jobs.into_iter().chain(by_rows) {
            (settings.seed, files.parallel) = (ranks as u64, parallel);
            let outcome = join(on_ranks(ranks, |exchange| {
                let job = Job::load(exchange, &files, settings.family, |_| {}).unwrap();
                train(exchange, &job.input(), &settings, |_| {}).unwrap()
            }));
            let gap =
                (outcome.objective - number("optimum")) / (number("start") - number("optimum"));
            assert!(
                outcome.converged && (-1e-6..3e-4).contains(&gap),
                "{row} on {ranks} by {parallel}: gap {gap}"
            );
        }
    }
}

fn in_folder(folder: &Path, file: &str) -> Source {
    Source::new(folder.join(file))
}

#[test]
fn small_sets_reach_their_optima() {
    assert_optima(
        |file| !["news20.t", "fashion-mnist"].contains(&file),
        in_folder,
    );
}

#[test]
#[ignore = "slow: run by make test-all"]
fn news20_reaches_its_optimum() {
    assert_optima(|file| file == "news20.t", in_folder);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn fashion_mnist_reaches_its_optimum() {
    let Some(folder) = wiresum_testkit::fashion_mnist() else {
        return;
    };
    assert_optima(
        |file| file == "fashion-mnist",
        |_, _| in_folder(folder, "train-images-idx3-ubyte.gz"),
    );
}
