//! Finding a Python for the baselines that need one.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Importing the modules would take seconds.
const PROBE: &str = "import importlib.util, sys
sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))";

/// An interpreter that has `modules`: that of `WIRESUM_PYTHON` if it is set, and otherwise
/// `python3` or the one that `scripts/setup-python` makes. The error says which were tried.
pub fn find(modules: &[&str]) -> Result<PathBuf, String> {
    let candidates = match variable("WIRESUM_PYTHON") {
        Some(python) => vec![python],
        None => ["python3".into()].into_iter().chain(of_setup()).collect(),
    };
    if let Some(python) = candidates.iter().find(|python| has(python, modules)) {
        return Ok(python.clone());
    }
    let tried = Vec::from_iter(candidates.iter().map(|path| path.to_string_lossy()));
    Err(format!(
        "found no Python with {} (tried {}); name one with WIRESUM_PYTHON",
        modules.join(" and "),
        tried.join(" and ")
    ))
}

fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

fn of_setup() -> Option<PathBuf> {
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    Some(cache?.join("wiresum/python/bin/python"))
}

fn has(python: &Path, modules: &[&str]) -> bool {
    let mut command = Command::new(python);
    // Keeps a folder in the working directory from passing for a module.
    command.env("PYTHONSAFEPATH", "1").stdin(Stdio::null());
    let output = command.args(["-c", PROBE]).args(modules).output();
    output.is_ok_and(|output| output.status.success())
}
