//! `--parallel data` from files to a model. The trainer's own tests cover its arithmetic.

use super::folder;
use crate::train_folder::{assert_close, number};

#[test]
fn both_kinds_of_parallelism_find_the_same_model() {
    let folder = folder();
    for data in [
        "three --model softmax --test three",
        "sparse --test sparse",
        "dense --test dense --bits 4",
    ] {
        let options = format!("{data} --l2 0.01 -n 3");
        let by_model = folder.train(&options);
        let by_data = folder.train(&format!("{options} --parallel data --output model"));
        let read_back = folder.train(&format!(
            "{options} --parallel data --init model --epochs 0"
        ));
        for other in [&by_model, &read_back] {
            assert_close(
                number(&by_data, "objective"),
                number(other, "objective"),
                2e-4,
            );
            assert_close(
                number(&by_data, "test_accuracy"),
                number(other, "test_accuracy"),
                0.011,
            );
        }
    }
}

#[test]
fn lost_packets_change_no_weight() {
    let folder = folder();
    let options = "sparse --parallel data -n 2 --epochs 3";
    folder.train(&format!("{options} --output clean"));
    let lossy = folder.train(&format!("{options} --output lossy --loss 0.05"));
    assert!(number(&lossy, "retransmits") > 0.0);
    assert!(folder.read("clean") == folder.read("lossy"));
}

#[test]
fn ranks_with_different_kernels_take_the_one_that_all_have() {
    let folder = folder();
    let options = "train dense --parallel data --epochs 5 --output";
    let mixed =
        format!(r#"[ $WIRESUM_RANK = 0 ] || export WIRESUM_KERNEL=portable; "$0" {options} mixed"#);
    let alike = format!(r#"WIRESUM_KERNEL=portable "$0" {options} alike"#);
    for script in [mixed, alike] {
        folder.as_ranks("-n 2", &script).assert().success();
    }
    assert!(folder.read("mixed") == folder.read("alike"));
}
