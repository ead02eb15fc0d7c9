//! Mutation tests: bugs in the C slot rule, which a soak on real links must catch. Each is compiled
//! from a copy of the source and written over the program in a copy of the binary, so the product
//! has no hook.

use std::fs;
use std::path::Path;
use std::time::Duration;

use assert_cmd::Command;
use assert_cmd::assert::Assert;

use crate::common::stderr;

/// A line's part, what replaces it, and what the soak must then say.
const MUTATIONS: [(&str, &str, &str); 4] = [
    // A repeat is added again.
    (
        "(slot->seen & rank)",
        "(slot->seen == job->everyone)",
        "wrong sum",
    ),
    // A stale packet is taken for a new one.
    (
        "(lap != slot->lap)",
        "(lap > slot->lap)",
        "nothing was killed",
    ),
    // A rank that asks again gets its own words back.
    ("\tload_words(slot, p);", "", "wrong sum"),
    // It is told to wait instead, for ever.
    ("? SENT_AGAIN :", "? REPORTED_MISSING :", "hang"),
];

fn compile(folder: &Path, original: &str, mutated: &str) -> Vec<u8> {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("../ebpf/bpf");
    for file in fs::read_dir(&source).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    let rule = fs::read_to_string(source.join("slot.h")).unwrap();
    assert_eq!(rule.matches(original).count(), 1, "{original}");
    fs::write(folder.join("slot.h"), rule.replace(original, mutated)).unwrap();
    // Leaner debugging information leaves room for a bug that takes more code.
    let flags = format!(
        "-target bpfel -mcpu=v3 -O2 -g -gno-column-info -fdebug-compilation-dir=. \
         -fno-strict-aliasing -I/usr/include/{}-linux-gnu -DMAX_RANKS={} -DMAX_PAYLOAD={} -c job.c",
        std::env::consts::ARCH,
        wiresum_protocol::MAX_RANKS,
        wiresum_ebpf::MAX_PAYLOAD,
    );
    let mut clang = Command::new("clang");
    clang.current_dir(folder).args(flags.split_whitespace());
    clang.assert().success();
    fs::read(folder.join("job.o")).unwrap()
}

/// Where the job's object lies in `binary`. An ELF object ends with its section headers.
fn find_object(binary: &[u8], like: &[u8]) -> std::ops::Range<usize> {
    let number = |at: usize, len: usize| {
        let bytes = binary[at..at + len].iter();
        bytes.rfold(0, |all, &byte| all << 8 | usize::from(byte))
    };
    let starts = (0..binary.len()).step_by(8);
    let starts = starts.filter(|&at| binary[at..].starts_with(&like[..20]));
    let mut objects = starts.map(|at| at..at + number(at + 40, 8) + 64 * number(at + 60, 2));
    let is_job = |object: &[u8]| object.windows(12).any(|name| name == b"wiresum_job\0");
    objects.find(|at| is_job(&binary[at.clone()])).unwrap()
}

/// A soak stops at its first finding, so `sums` only bounds the search.
fn soak_with(original: &str, mutated: &str, sums: u32) -> Assert {
    let folder = tempfile::tempdir().unwrap();
    let object = compile(folder.path(), original, mutated);
    let mut binary = fs::read(env!("CARGO_BIN_EXE_wiresum")).unwrap();
    let range = find_object(&binary, &object);
    binary[range][..object.len()].copy_from_slice(&object);
    // A file that this process wrote could still be open in another test's fork, and not run.
    let mutant = folder.path().join("wiresum");
    let mut install = Command::new("install");
    install.arg("/dev/stdin").arg(&mutant).write_stdin(binary);
    install.assert().success();
    Command::new(mutant)
        .args(format!("soak --runs 0 --sums {sums} --engine xdp --job-seconds 1").split(' '))
        .timeout(Duration::from_secs(180))
        .assert()
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_soak_catches_bugs_planted_in_the_c_rule_and_says_how_to_repeat_them() {
    if !wiresum_testkit::privileged() {
        return;
    }
    // They mostly wait, so they run side by side.
    std::thread::scope(|scope| {
        for (original, mutated, finding) in MUTATIONS {
            scope.spawn(move || {
                let said = stderr(&soak_with(original, mutated, 1_000_000).code(1));
                println!("{mutated:?} for {original:?}: {said}");
                assert!(said.contains(finding), "{original}: {said}");
                assert!(said.contains("wiresum soak --runs 0 --sums 1 --engine xdp --seed "));
            });
        }
        soak_with("#pragma once", "#pragma once", 1).success();
    });
}
