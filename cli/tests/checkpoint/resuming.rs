//! What a user sees of resuming. The trainer's own tests cover the weights.

use crate::common::stderr;
use crate::folder;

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
