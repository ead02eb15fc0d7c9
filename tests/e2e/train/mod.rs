//! `wiresum train`: its results and options, and jobs of several ranks.

mod converged;
mod data;
#[cfg(feature = "gpu")]
mod gpu;
mod precision;

use std::os::unix::fs::symlink;

use crate::common::{assert_fails, json, stderr, stdout};
use crate::train_folder::{Folder, Sample, assert_close, number};

const SIGNS: [&str; 2] = ["-1", "+1"];

fn binary() -> (Folder, Sample) {
    let sample = Sample::new(1, 300, 12, 2);
    let test = Sample::new(2, 2500, 12, 2).libsvm(&SIGNS);
    (
        Folder::with(&[("data", &sample.libsvm(&SIGNS)), ("test", &test)]),
        sample,
    )
}

#[test]
fn the_json_describes_the_run_and_its_objective_is_the_models() {
    let (folder, sample) = binary();
    let result = folder.train("data -n 3 --l2 0.01 --l1 0.002 --output model");
    let weights = folder.tensor("model", "weight").1.into_iter();
    let penalty: f64 = weights.map(|w| 0.005 * w * w + 0.002 * w.abs()).sum();
    let margins = sample
        .scores(&folder, "model")
        .into_iter()
        .zip(&sample.classes);
    let loss = |(z, &class): (Vec<f64>, &usize)| (z[0] * [1.0, -1.0][class]).exp().ln_1p();
    let objective = margins.map(loss).sum::<f64>() / 300.0 + penalty;
    assert_close(number(&result, "objective"), objective, 1e-12);

    assert_eq!(
        (&result["workers"], &result["converged"]),
        (&3.into(), &true.into())
    );
    assert_eq!(
        (&result["engine"], &result["transport"]),
        (&"udp".into(), &"udp".into())
    );
    assert!(result["kernel"].as_str().unwrap().starts_with("dense"));
    assert!(number(&result, "allreduces") >= number(&result, "epochs"));
    assert!(result["retransmits"].is_u64() && result.get("test_accuracy").is_none());
    let samples = number(&result, "samples_per_second") * number(&result, "train_seconds");
    assert_close(samples, 300.0 * number(&result, "passes"), 1e-3);
    assert!(number(&result, "passes") >= number(&result, "epochs"));
    let last = result["history"].as_array().unwrap().last().unwrap();
    assert_eq!(last["epoch"], result["epochs"]);
    assert!(number(last, "seconds") <= number(&result, "train_seconds"));
    assert_close(number(last, "objective"), objective, 1e-3);
}

#[test]
fn the_test_score_of_several_ranks_is_that_of_predict() {
    let (folder, _) = binary();
    let expected = Sample::new(2, 2500, 12, 2).classes;
    let result = folder.train("data -n 3 --test test --output model");
    let predictions = folder.predict("model test").into_iter().zip(&expected);
    let right = predictions
        .filter(|(label, class)| label == SIGNS[**class])
        .count();
    assert!(right > 2000);
    assert_eq!(number(&result, "test_accuracy"), right as f64 / 2500.0);

    let result = folder.train("data -n 3 --model linear --test test --output model");
    let predictions = folder.predict("model test").into_iter().zip(&expected);
    let errors = predictions.map(|(z, &class)| z.parse::<f64>().unwrap() - [-1.0, 1.0][class]);
    let rmse = (errors.map(|error| error * error).sum::<f64>() / 2500.0).sqrt();
    assert_close(number(&result, "test_rmse"), rmse, 1e-6);
}

fn assert_same_model(placements: &[&str]) {
    let data = Sample::new(3, 200, 30, 3).libsvm(&["1", "2", "3"]);
    let folder = Folder::with(&[("data", &data)]);
    let train = |options: &str| {
        let common = "data -n 3 --model softmax --epochs 4 --batch 16 --output model";
        (
            folder.train(&format!("{common} {options}")),
            folder.read("model"),
        )
    };
    let (_, reference) = train("--seed 7");
    assert!(train("--seed 8").1 != reference);
    for placement in placements {
        let (result, model) = train(&format!("--seed 7 {placement}"));
        assert!(model == reference, "{placement} gives another model");
        for option in ["engine", "transport"] {
            let mut words = placement
                .split(' ')
                .skip_while(|word| !word.ends_with(option));
            assert_eq!(result[option], words.nth(1).unwrap_or("udp"));
        }
        assert!(number(&result, "retransmits") > 0.0 || !placement.contains("--loss"));
    }
}

#[test]
fn a_seed_gives_the_same_file_again_and_under_loss() {
    assert_same_model(&["", "--loss 0.05"]);
}

#[test]
fn a_seed_gives_the_same_file_on_every_engine_and_transport() {
    if wiresum_testkit::privileged() {
        assert_same_model(&[
            "--engine udp --transport afxdp",
            "--engine xdp",
            "--engine xdp --transport afxdp",
            "--engine dpdk",
            "--engine dpdk --transport afxdp",
            "--engine dpdk --loss 0.05",
            "--engine xdp --loss 0.05",
            "--engine xdp --transport afxdp --loss 0.05",
            "--engine afxdp",
            "--engine afxdp --transport afxdp --loss 0.05",
        ]);
    }
}

#[test]
fn ranks_with_different_files_or_options_are_refused() {
    let (folder, mut sample) = binary();
    folder.train("data --output first --l2 0.1");
    folder.train("data --output second --l2 0.2");
    sample.rows[299][11] += 1.0;
    folder.write("edited", sample.libsvm(&SIGNS));
    for (first, second, named) in [
        ("data", "edited", "disagree on the data"),
        ("data", "test", "disagree on the number of rows"),
        ("data", "data --index-base 0", "disagree on the data"),
        ("data", "data --l2 0.5", "disagree on --l2"),
        ("data", "data --seed 1", "disagree on --seed"),
        ("data --test test", "data", "disagree on the test file"),
        ("data --init first", "data --init second", "--init"),
        ("data", "absent", "rank 1: absent: No such file"),
    ] {
        let script = format!(
            "[ $WIRESUM_RANK = 0 ] && set -- {first} || set -- {second}; \
             exec $0 train --output model \"$@\""
        );
        assert_fails(&mut folder.as_ranks("-n 2", &script), 2, named);
        assert!(!folder.path("model").exists());
    }
}

#[test]
fn a_rank_that_loads_for_longer_than_the_timeout_is_waited_for() {
    let script = "(sleep $((WIRESUM_RANK * 5)); cat data) | $0 train - --json";
    let result = json(&mut binary().0.as_ranks("-n 2 --timeout 3", script));
    assert_eq!(result["converged"], true);
}

#[test]
fn a_diverging_step_is_an_error_and_leaves_the_old_model() {
    let (folder, _) = binary();
    folder.write("old", "precious");
    for options in ["--output new", "--output old -n 2"] {
        let mut run = folder.wiresum(&format!("train data --model linear --step 1e6 {options}"));
        assert_fails(&mut run, 1, "diverged");
    }
    assert_eq!(folder.names(), ["data", "old", "test"]);
    assert_eq!(folder.read("old"), b"precious");
}

#[test]
fn a_run_that_has_not_converged_says_so() {
    let (folder, _) = binary();
    let cut_short = folder
        .wiresum("train data --epochs 1 -n 2")
        .assert()
        .success();
    assert_eq!(stderr(&cut_short).matches("has not converged").count(), 1);
    assert_eq!(stdout(&cut_short).matches("1 (not converged)").count(), 1);
    let whole = folder.wiresum("train data").assert().success();
    assert!(stdout(&whole).contains("(converged)") && !stderr(&whole).contains("converged"));
}

#[test]
fn data_too_small_to_share_gets_one_note() {
    let (folder, _) = binary();
    let notes = |command: &str| {
        let run = folder.wiresum(command).assert().success();
        stderr(&run).matches("too little work to share").count()
    };
    assert_eq!(notes("train data -n 2 --batch 1 --epochs 5"), 1);
    assert_eq!(notes("train data --batch 1 --epochs 5"), 0);
}

#[test]
fn bad_files_are_reported_once_and_before_training() {
    let (folder, _) = binary();
    folder.write("broken", "1 1:1\n-1 2:x\n");
    folder.write("zero-one", "1 1:1\n0 2:1\n");
    folder.train("data --model svm --output svm");
    folder.train("zero-one --output other-labels");
    for (options, message) in [
        ("absent", "absent: No such file"),
        ("broken", "broken: line 2"),
        ("data --test absent", "absent: No such file"),
        ("data --test broken", "broken: line 2"),
        (
            "data --test zero-one",
            "labels that the training file lacks: 0",
        ),
        ("data --init broken", "broken: this is not a model file"),
        ("data --init svm", "--init has the model svm"),
        ("data --init other-labels", "--init has the labels 0, 1"),
        (
            "data --output absent/model",
            "cannot write the model to absent/model",
        ),
        ("data --output .", "cannot write the model to ."),
        ("data --output ./data", "would replace this data file"),
        (
            "data --class-weight 2:5",
            "names 2, but the labels are -1, +1",
        ),
        ("data --class-weight 1", "LABEL:WEIGHT"),
        ("data --l2 -1e-3", "--l2 is -0.001"),
        ("-", "cannot be a pipe"),
    ] {
        // Had training begun, it would have warned that one epoch is not enough.
        let run = folder
            .wiresum(&format!("train -n 3 --epochs 1 {options}"))
            .assert();
        let said = stderr(&run.code(2).stdout(""));
        assert_eq!(said.matches(message).count(), 1, "{options}: {said}");
        assert!(!said.contains("converged"), "{options}: {said}");
    }
}

#[test]
fn an_initial_model_passes_through_any_number_of_ranks_unchanged() {
    let wide = "a,1,0\nb,0,1\nc,1,1\n".replace('\n', &(",0.5".repeat(30_000) + "\n"));
    let folder = Folder::with(&[("wide", &wide)]);
    let first = folder.train("wide --model softmax --epochs 3 --output first");
    let second = folder.train("wide --model softmax --epochs 0 --init first --output second -n 3");
    assert_close(
        number(&first, "objective"),
        number(&second, "objective"),
        1e-4,
    );
    let weights = |model| folder.tensor(model, "weight").1.into_iter();
    assert_eq!(weights("second").count(), 3 * 30_002);
    weights("first")
        .zip(weights("second"))
        .for_each(|(a, b)| assert_close(a, b, 1e-5 * a.abs()));
}

#[test]
fn an_initial_model_lines_up_with_sparse_data_of_another_width() {
    let folder = Folder::with(&[
        ("old", "1 0:1 1:1\n-1 2:1\n"),
        ("new", "1 1:1\n-1 2:1 4:1\n"),
    ]);
    folder.train("old --output first");
    folder.train("new --init first --epochs 0 --output second -n 2");
    let ((_, old), (_, new)) = (
        folder.tensor("first", "weight"),
        folder.tensor("second", "weight"),
    );
    assert_eq!(new[3..], [0.0, 0.0]);
    (1..3).for_each(|column| assert_close(old[column], new[column], 1e-4));
}

#[test]
fn class_weights_move_the_bias_to_the_weighted_odds() {
    let data = "-1 1:1\n".repeat(30) + &"+1 1:1\n".repeat(10);
    let folder = Folder::with(&[("data", &data)]);
    for (weights, odds) in [
        ("-1:1", 1.0 / 3.0),
        ("balanced", 1.0),
        ("-1:0.5,1:3", 2.0_f64),
    ] {
        folder.train(&format!(
            "data --l2 1 --class-weight {weights} --output model"
        ));
        assert_close(folder.tensor("model", "bias").1[0], odds.ln(), 0.05);
    }
    folder.refuses(
        "train data --model linear --class-weight balanced",
        "--class-weight is for",
    );
}

#[test]
fn the_model_is_written_through_a_link_and_into_a_pipe() {
    let (folder, _) = binary();
    folder.write("model", "old");
    symlink("model", folder.path("latest")).unwrap();
    folder.train("data --output latest");
    assert!(folder.path("latest").is_symlink());
    let script = "mkfifo pipe; cat pipe > copy & $0 train data --output pipe && wait";
    folder.as_ranks("-n 1", script).assert().success();
    assert!(folder.read("copy") == folder.read("model"));
}

#[test]
fn a_write_that_fails_leaves_the_old_model_and_no_other_file() {
    let folder = Folder::with(&[("data", "1 1:1\n-1 200000:1\n"), ("model", "precious")]);
    let script = "trap '' XFSZ; ulimit -f 100; exec $0 train data --epochs 1 --output model";
    assert_fails(
        &mut folder.as_ranks("-n 2", script),
        1,
        "cannot write the model to model",
    );
    assert_eq!(folder.names(), ["data", "model"]);
    assert_eq!(folder.read("model"), b"precious");
}
