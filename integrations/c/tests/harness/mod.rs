//! The harness that the tests of the C library and of the Open MPI component share.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;

use wiresum_dataplane::{Config, Engine, Protocol, RunningSwitch, Switch};

pub const STRICT: [&str; 4] = ["-O1", "-Wall", "-Wextra", "-Werror"];

/// A path below `integrations/`.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Cargo leaves the libraries beside the test's own program.
pub fn library(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().with_file_name(name)
}

/// The standard output and error of a command that must succeed.
pub fn succeed(command: &mut Command) -> (String, String) {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success(),
        "{command:?}: {}\n{err}",
        output.status
    );
    (out, err)
}

/// A switch on loopback.
pub fn spawn_switch(adjust: impl FnOnce(&mut Config)) -> RunningSwitch {
    let mut config = Config::new(Engine::Udp, SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0));
    adjust(&mut config);
    Switch::open(&config).unwrap().spawn().unwrap()
}

/// The same for SwitchML.
pub fn spawn_switchml() -> RunningSwitch {
    spawn_switch(|config| {
        config.protocol = Protocol::SwitchMl;
        config.controller = Some((Ipv4Addr::LOCALHOST, 0).into());
    })
}

/// The variables that lead a rank to `switch`.
pub fn variables(switch: &RunningSwitch) -> Vec<(&'static str, String)> {
    let mut all = vec![("WIRESUM_SWITCH", switch.local_addr().to_string())];
    if let Some(controller) = switch.controller_addr() {
        all.push(("WIRESUM_PROTOCOL", "switchml".to_owned()));
        all.push(("WIRESUM_CONTROLLER", controller.to_string()));
    }
    all
}
