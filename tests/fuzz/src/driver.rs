//! Running the target that the environment names.

use std::sync::LazyLock;
use std::{env, fs, process};

use crate::Target;
use crate::targets::TARGETS;

/// Without a name, this lists the targets and ends the program.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    if name.is_empty() {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit(0);
    }
    let Some(target) = TARGETS.iter().find(|it| it.name == name) else {
        eprintln!("there is no target {name:?}");
        process::exit(2);
    };
    if let Ok(folder) = env::var("FUZZ_SEEDS") {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(format!("{folder}/seed-{number}"), seed).unwrap();
        }
    }
    target
});

#[cfg(feature = "libfuzzer")]
libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| {
    CHOSEN.check(input);
});

#[cfg(not(feature = "libfuzzer"))]
pub fn run_files() {
    let target = *CHOSEN;
    for path in env::args().skip(1) {
        let is_good = target.check(&fs::read(&path).unwrap());
        println!("{path}: {}", if is_good { "taken" } else { "refused" });
    }
}
