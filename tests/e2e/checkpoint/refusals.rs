//! What `--checkpoint` and `--resume` refuse. No refusal changes a file.

use super::folder;
use crate::common::assert_fails;

#[test]
fn a_checkpoint_of_another_run_is_refused_with_the_difference() {
    let folder = folder();
    folder.train("dense --epochs 3 --checkpoint state --output model");
    let saved = folder.read("state");
    for (options, difference) in [
        ("sparse", "differs in the data: the checkpoint has digest"),
        (
            "dense --model svm",
            "--model: the checkpoint has logistic, this run has svm",
        ),
        (
            "dense --l2 0.5 -n 2",
            "--l2: the checkpoint has 0.0001, this run has 0.5",
        ),
        (
            "dense --l1 0.5",
            "--l1: the checkpoint has 0, this run has 0.5",
        ),
        (
            "dense --batch 8",
            "--batch: the checkpoint has none, this run has 8",
        ),
        ("dense --bits 4", "differs in --bits"),
        ("dense --seed 1", "differs in --seed"),
        ("dense --step 1", "differs in --step"),
        ("dense --solver sgd", "differs in --solver"),
        ("dense --class-weight 1:2", "differs in --class-weight"),
        ("dense --init model", "differs in --init"),
        ("dense --epochs 2", "of epoch 3, which is past --epochs 2"),
    ] {
        folder.refuses(
            &format!("train {options} --checkpoint state --resume"),
            difference,
        );
    }
    assert!(folder.read("state") == saved);
}

#[test]
fn no_file_is_destroyed() {
    let folder = folder();
    folder.train("dense --epochs 1 --checkpoint state");
    std::os::unix::fs::symlink("dense", folder.path("link")).unwrap();
    let contents = || -> Vec<_> {
        folder
            .names()
            .iter()
            .map(|name| folder.read(name))
            .collect()
    };
    let before = contents();
    for (options, message) in [
        ("--checkpoint state", "add --resume to go on from it"),
        ("--checkpoint dense", "would replace this input file"),
        (
            "--checkpoint link --resume",
            "would replace this input file",
        ),
        (
            "--checkpoint sparse --test sparse",
            "would replace this input file",
        ),
        ("--checkpoint three", "which is not a checkpoint"),
        ("--checkpoint three --resume", "not a checkpoint of wiresum"),
        ("--checkpoint new --output ./new", "name the same file"),
        ("--checkpoint absent/state", "its folder does not exist"),
        ("--checkpoint /dev/null", "needs a regular file"),
        (
            "--checkpoint new --checkpoint-every 0",
            "--checkpoint-every",
        ),
        ("--resume", "--checkpoint <FILE>"),
    ] {
        folder.refuses(&format!("train dense {options}"), message);
    }
    assert!(contents() == before);
}

#[test]
fn damage_anywhere_is_found() {
    let folder = folder();
    folder.train("dense --epochs 2 --checkpoint state");
    let (good, mut random) = (folder.read("state"), fastrand::Rng::with_seed(5));
    let mut damaged = vec![Vec::new(), good[..10].to_vec(), [&good[..], b"\n"].concat()];
    for at in [0, 8, good.len() - 1]
        .into_iter()
        .chain((0..6).map(|_| random.usize(..good.len())))
    {
        let mut flipped = good.clone();
        flipped[at] ^= 4;
        damaged.extend([flipped, good[..at].to_vec()]);
    }
    for bytes in damaged {
        folder.write("state", &bytes);
        folder.refuses("train dense --checkpoint state --resume", "damaged");
        assert!(folder.read("state") == bytes);
    }
}

#[test]
fn a_failed_write_ends_the_run_and_keeps_the_last_checkpoint() {
    let folder = folder();
    folder.train("dense --epochs 2 --checkpoint state");
    let (saved, names) = (folder.read("state"), folder.names());
    let script = r#"trap '' XFSZ; ulimit -f 1; "$0" train dense --checkpoint state --resume"#;
    let message = "cannot write the checkpoint to state: File too large";
    assert_fails(&mut folder.as_ranks("-n 2", script), 1, message);
    assert!(folder.read("state") == saved && folder.names() == names);
}
