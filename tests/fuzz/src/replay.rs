//! The targets as tests, with no fuzzer.

use std::fs;
use std::path::Path;

use crate::Target;
use crate::targets::TARGETS;

/// A seed that is refused would leave the fuzzer at the first check.
#[test]
fn every_seed_is_good_input() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty());
        for (number, seed) in seeds.iter().enumerate() {
            assert!(target.check(seed), "seed {number} of {}", target.name);
        }
    }
}

#[test]
fn what_the_fuzzer_has_found_stays_mended() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("findings");
    for folder in fs::read_dir(findings).unwrap().map(Result::unwrap) {
        let is_its = |target: &&Target| folder.file_name() == target.name;
        let target = TARGETS.iter().find(is_its).unwrap();
        for file in fs::read_dir(folder.path()).unwrap().map(Result::unwrap) {
            println!("{}", file.path().display());
            target.check(&fs::read(file.path()).unwrap());
        }
    }
}

#[test]
#[should_panic(expected = "0 bytes took")]
fn a_target_that_takes_too_much_memory_fails() {
    let greedy = Target {
        run: |_| {
            std::hint::black_box(Vec::<u8>::with_capacity(crate::target::MEMORY + 1)).is_empty()
        },
        ..TARGETS[0]
    };
    greedy.check(&[]);
}
