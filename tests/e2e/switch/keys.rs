//! Who needs a key, who makes one, and what it keeps out.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::common::{BINARY, assert_fails, background, json, stdout, wiresum};
use crate::switch_harness::{ENGINES, Switch, each, engine_options, inside};

/// For documentation, so no host has it, and a switch that was wrongly let through cannot bind it.
const FOREIGN: &str = "192.0.2.1:9471";

struct Keys(tempfile::TempDir);

impl Keys {
    fn new() -> Keys {
        let keys = Keys(tempfile::tempdir().unwrap());
        for (name, secret) in [
            ("right", "the key of this one test\n"),
            ("wrong", "the key of some other test\n"),
            ("short", "secret\n"),
            ("empty", ""),
        ] {
            fs::write(keys.path(name), secret).unwrap();
        }
        keys
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn option(&self, name: &str) -> String {
        format!("--key-file {}", self.path(name))
    }
}

fn assert_only_the_key_opens(switch: &Switch, keys: &Keys) {
    let status = format!("status --json --timeout 30 --switch {}", switch.address);
    for command in [
        switch.rank("j", 0, 1, "--iterations 5 --json"),
        status.clone(),
    ] {
        let with = |name| wiresum(&format!("{command} {}", keys.option(name)));
        assert_fails(&mut wiresum(&command), 1, "the switch needs its key");
        assert_fails(&mut with("wrong"), 1, "the key is not the switch's");
        json(with("right").env("WIRESUM_KEY_FILE", keys.path("wrong")));
        json(wiresum(&command).env("WIRESUM_KEY_FILE", keys.path("right")));
    }
    let status = json(&mut wiresum(&format!("{status} {}", keys.option("right"))));
    assert_eq!(status["keyed"], true);
    assert!(status["drops"]["wrong_key"].as_u64().unwrap() >= 4);
}

#[test]
fn only_holders_of_the_key_join_or_read_status() {
    let keys = Keys::new();
    assert_only_the_key_opens(&Switch::local(&keys.option("right")), &keys);
    for (engine, network) in each(&ENGINES[1..], 1) {
        let arguments = format!(
            "{} {}",
            engine_options(&network, engine),
            keys.option("right")
        );
        let switch = inside(network.switch(), || Switch::start(&arguments));
        inside(network.worker(0), || {
            assert_only_the_key_opens(&switch, &keys)
        });
    }
}

#[test]
fn a_labs_switch_and_ranks_get_its_key() {
    let keys = Keys::new();
    let lab = |script: &str| {
        let mut command = wiresum("run -n 1 --key-file right -- sh -c");
        command.current_dir(keys.0.path());
        command.args([script, BINARY]);
        command
    };
    assert_eq!(json(&mut lab("cd /; $0 status --json"))["keyed"], true);
    json(&mut lab("$0 status --json --key-file right"));
}

#[test]
fn a_key_file_that_is_missing_short_or_empty_is_a_usage_error() {
    let keys = Keys::new();
    let switch = Switch::local("");
    for command in [
        "switch --listen 127.0.0.1:0".to_owned(),
        format!("status --switch {}", switch.address),
        switch.rank("j", 0, 1, ""),
        "bench allreduce -n 2".to_owned(),
    ] {
        let with = |name| wiresum(&format!("{command} {}", keys.option(name)));
        assert_fails(&mut with("absent"), 2, "cannot read the key file");
        assert_fails(&mut with("short"), 2, "must hold 16 to 4096 bytes");
        assert_fails(&mut with("empty"), 2, "must hold 16 to 4096 bytes");
        assert_fails(wiresum(&command).args(["--key-file", ""]), 2, "--key-file");
        let mut bare = wiresum(&command);
        assert_fails(
            bare.env("WIRESUM_KEY_FILE", ""),
            2,
            "WIRESUM_KEY_FILE is empty",
        );
    }
}

#[test]
fn beyond_loopback_a_switch_needs_a_key_or_open() {
    let engines = ENGINES.map(|engine| format!("--engine {engine}"));
    let others = ["--engine afxdp --protocol roce", "--upstream 127.0.0.1:1"];
    for options in engines.iter().map(String::as_str).chain(others) {
        let mut switch = wiresum(&format!("switch --listen {FOREIGN} {options}"));
        assert_fails(&mut switch, 2, "--key-file, or give --open");
    }
    let keys = Keys::new();
    for options in [
        format!("--listen {FOREIGN}"),
        format!("--listen {FOREIGN} {}", keys.option("right")),
        format!("--listen 127.0.0.1:0 --controller {FOREIGN}"),
    ] {
        let mut switch = wiresum(&format!("switch --protocol switchml {options}"));
        assert_fails(&mut switch, 2, "give --open");
    }
    for (_, network) in each(&["udp"], 1) {
        let mut everywhere = wiresum("switch --listen 0.0.0.0:9471");
        inside(network.switch(), || {
            assert_fails(&mut everywhere, 2, "--open")
        });
    }
}

#[test]
fn open_overrides_the_variable_and_conflicts_with_the_option() {
    let keys = Keys::new();
    let open = "switch --listen 127.0.0.1:0 --open";
    let mut command = background(open);
    command.env("WIRESUM_KEY_FILE", keys.path("right"));
    assert_eq!(Switch::from_command(command).status()["keyed"], false);
    let mut both = wiresum(&format!("{open} {}", keys.option("right")));
    assert_fails(&mut both, 2, "cannot be used with");
}

#[test]
fn keygen_makes_a_private_random_key_and_never_replaces_a_file() {
    let keys = Keys::new();
    let keygen = |name| {
        let mut command = wiresum(&format!("keygen {name}"));
        command.current_dir(keys.0.path());
        command
    };
    let made = |name| {
        keygen(name).assert().success().stdout("");
        fs::read(keys.path(name)).unwrap()
    };
    let first = made("a");
    assert_eq!(made("a"), first);
    assert_ne!(made("b"), first);
    let mode = fs::metadata(keys.path("a")).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    assert_fails(&mut keygen("short"), 2, "must hold 16 to 4096 bytes");
    assert_eq!(fs::read(keys.path("short")).unwrap(), b"secret\n");
    assert_fails(&mut keygen("no/folder"), 2, "cannot write the key file");
    assert_eq!(fs::read_dir(keys.0.path()).unwrap().count(), 6);
}

#[test]
fn each_lab_makes_a_key_that_no_other_user_can_read_and_removes_it() {
    let lab = |script: &str| {
        let mut command = wiresum("run -n 1 -- sh -c");
        command.args([script, BINARY]);
        command
    };
    assert_eq!(json(&mut lab("$0 status --json"))["keyed"], true);
    let mut stranger = lab("unset WIRESUM_KEY_FILE; $0 status");
    assert_fails(&mut stranger, 1, "needs its key");
    let show = r#"key=$WIRESUM_KEY_FILE; stat -c %a "$key" "${key%/*}"; echo "$key"; cat "$key""#;
    let secrets = [(); 2].map(|()| {
        let shown = stdout(&lab(show).assert().success());
        let lines = Vec::from_iter(shown.lines());
        assert_eq!(lines[..2], ["600", "700"]);
        assert!(!Path::new(lines[2]).exists());
        lines[3].to_owned()
    });
    assert_ne!(secrets[0], secrets[1]);
}
