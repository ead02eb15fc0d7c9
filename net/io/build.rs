//! Compiles the DPDK shim against the system's libdpdk, as a shared object for the crate to embed.
//! Without DPDK it leaves an empty file, and the loader says what is missing.

use std::path::PathBuf;
use std::process::Command;

const FOLDER: &str = "src/dpdk/shim";
const SOURCE: &str = "src/dpdk/shim/shim.c";
/// Older releases lack calls that the shim makes.
const PACKAGE: &str = "libdpdk >= 22.11";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    for name in ["CC", "PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let shim = PathBuf::from(std::env::var("OUT_DIR")?).join("shim.so");
    let (Some(flags), Some(libraries)) = (pkg_config("--cflags"), pkg_config("--libs")) else {
        println!(
            "cargo::warning=pkg-config does not find {PACKAGE} (libdpdk-dev), so the dpdk engine and transport are left out"
        );
        // A path that does not exist makes Cargo look for DPDK again at each build.
        println!("cargo::rerun-if-changed=dpdk-was-missing");
        return Ok(std::fs::write(shim, [])?);
    };
    // The shim is tied to one release's library names, so an upgrade must rebuild it.
    if let Some(folder) = pkg_config("--variable=pcfiledir") {
        println!("cargo::rerun-if-changed={}/libdpdk.pc", folder.trim());
    }
    let status = Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
        .args(["-shared", "-fPIC", "-O3", "-Wall", "-Wextra", "-Werror"])
        // As system headers, DPDK's own cannot fail the build with a newer compiler's warnings.
        .args(
            flags
                .split_whitespace()
                .map(|flag| match flag.strip_prefix("-I") {
                    Some(folder) => format!("-isystem{folder}"),
                    None => flag.to_owned(),
                }),
        )
        .args([SOURCE, "-o"])
        .arg(shim)
        .args(libraries.split_whitespace())
        .status()
        .map_err(|error| format!("cannot run the C compiler: {error}"))?;
    match status.success() {
        true => Ok(()),
        false => Err(format!("the C compiler failed on {SOURCE}: {status}").into()),
    }
}

fn pkg_config(question: &str) -> Option<String> {
    let program = std::env::var_os("PKG_CONFIG").unwrap_or("pkg-config".into());
    let output = Command::new(program).args([question, PACKAGE]).output();
    let output = output.ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}
