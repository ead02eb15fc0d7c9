//! What a user sees of resuming. The trainer's own tests cover the weights.

use super::folder;
use crate::common::stderr;

#[test]
fn one_command_line_starts_and_resumes_and_says_which() {
    let folder = folder();
    let said = || {
        let mut command = folder.wiresum("train dense --epochs 3 --checkpoint state --resume");
        stderr(&command.assert().success())
    };
    assert!(said().contains("there is no checkpoint state yet, so training starts afresh"));
    assert!(said().contains("resuming from state after epoch 3\n"));
}

#[test]
fn only_rank_0_needs_the_file() {
    let folder = folder();
    let run = |epochs| {
        let script = format!(
            r#"mkdir -p host$WIRESUM_RANK; cd host$WIRESUM_RANK
               "$0" train ../dense --epochs {epochs} --checkpoint state --resume"#
        );
        stderr(&folder.as_ranks("-n 2", &script).assert().success())
    };
    run(2);
    assert!(run(3).contains("resuming from state after epoch 2\n"));
    assert!(!folder.path("host1/state").exists());
}

#[test]
fn a_run_that_writes_over_its_initial_model_resumes_to_the_same_weights() {
    let folder = folder();
    folder.train("dense --epochs 1 --seed 9 --output model");
    folder.train("dense -n 2 --epochs 6 --init model --output unbroken");
    let options = "dense -n 2 --init model --output ./model --checkpoint state --resume";
    for epochs in [3, 3, 6, 6] {
        folder.train(&format!("{options} --epochs {epochs}"));
    }
    assert!(folder.read("model") == folder.read("unbroken"));

    folder.train("dense --epochs 1 --checkpoint uninitialised");
    let options = "dense --init model --output model --checkpoint uninitialised --resume";
    folder.refuses(&format!("train {options}"), "differs in --init");
}
