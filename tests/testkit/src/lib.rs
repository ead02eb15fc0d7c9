//! What the tests of several crates share: the rule for skipping, and optional data.

use std::io::Write;
use std::path::{Path, PathBuf};

/// Returns `present`. When it is false the test should return at once: the skip is reported
/// here, and is a failure when `CI=true`.
#[must_use]
pub fn require(present: bool, what: &str) -> bool {
    if !present {
        let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
        assert!(
            !in_ci,
            "this test needs {what}, and CI=true forbids skipping"
        );
        report_skip(what);
    }
    present
}

/// Whether this process may make network namespaces and load XDP programs. See [`require`].
#[must_use]
pub fn privileged() -> bool {
    const NET_ADMIN: u64 = 1 << 12;
    const SYS_ADMIN: u64 = 1 << 21;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let effective = status
        .lines()
        .find_map(|line| line.strip_prefix("CapEff:"))
        .and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok())
        .unwrap_or(0);
    let needed = NET_ADMIN | SYS_ADMIN;
    require(effective & needed == needed, "root")
}

/// Whether `name` is on the `PATH`. See [`require`].
#[must_use]
pub fn program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|folder| folder.join(name).is_file());
    require(found, &format!("the program {name}"))
}

/// A Python that has `modules`: that of `WIRESUM_PYTHON`, or else the one that
/// `scripts/setup-python` makes. See [`require`].
pub fn python(modules: &[&str]) -> Option<PathBuf> {
    const PROBE: &str = "import importlib.util, sys
sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))";
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let python =
        variable("WIRESUM_PYTHON").or(cache.map(|cache| cache.join("wiresum/python/bin/python")));
    let python = python.filter(|python| {
        let probe = std::process::Command::new(python)
            .args(["-c", PROBE])
            .args(modules)
            .output();
        probe.is_ok_and(|output| output.status.success())
    });
    let what = format!(
        "a Python with {} (scripts/setup-python)",
        modules.join(", ")
    );
    require(python.is_some(), &what).then_some(python).flatten()
}

/// The folder of Debian's `dataset-fashion-mnist`. See [`require`].
pub fn fashion_mnist() -> Option<&'static Path> {
    let folder = Path::new("/usr/share/datasets/fashion-mnist");
    require(folder.is_dir(), "the package dataset-fashion-mnist").then_some(folder)
}

/// The folder of reference data sets with an `optima.json`, named by `WIRESUM_TEST_DATA`.
/// The sets are not ours to ship, so tests on them are extras, in CI too.
pub fn reference_data() -> Option<PathBuf> {
    let folder = std::env::var_os("WIRESUM_TEST_DATA").map(PathBuf::from);
    let folder = folder.filter(|folder| folder.join("optima.json").is_file());
    if folder.is_none() {
        report_skip("the reference data sets (WIRESUM_TEST_DATA)");
    }
    folder
}

fn report_skip(what: &str) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // The test harness swallows `eprintln!` of a passing test, but not a direct write.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: needs {what}");
}
