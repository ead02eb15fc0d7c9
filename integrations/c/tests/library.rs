//! The C library, as a C program meets it.

mod harness;

use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};

use harness::{STRICT, library, source, spawn_switch, spawn_switchml, succeed, variables};
use wiresum_dataplane::{Engine, RunningSwitch};
use wiresum_testkit::program;

/// Runs both ranks of `calls.c`.
fn run_calls(switch: &RunningSwitch) {
    let folder = tempfile::tempdir().unwrap();
    let calls = folder.path().join("calls");
    let mut cc = Command::new("cc");
    cc.args(STRICT).arg("-I").arg(source("c/include"));
    cc.args([source("c/tests/calls.c"), library("libwiresum.a")]);
    succeed(cc.args(["-lpthread", "-ldl", "-lm", "-o"]).arg(&calls));
    let rank = |rank: &str| {
        let mut command = Command::new(&calls);
        // The switch's address goes in the options instead.
        command
            .env_clear()
            .envs(variables(switch).split_off(1))
            .args([&switch.local_addr().to_string(), rank]);
        command
    };
    let mut first = rank("0").stdout(Stdio::piped()).spawn().unwrap();
    succeed(rank("1").stdin(first.stdout.take().unwrap()));
    assert!(first.wait().unwrap().success());
}

#[test]
fn every_function_works_and_refuses_wrong_arguments() {
    run_calls(&spawn_switch(|_| ()));
}

#[test]
fn switchml_has_every_call_and_one_group_at_a_time() {
    let switch = spawn_switchml();
    run_calls(&switch);
    assert!(switch.handle().status().counters.completed() > 20);
}

#[test]
fn the_example_sums_through_dpdk_and_keeps_its_standard_output() {
    let folder = tempfile::tempdir().unwrap();
    let (sum, socket) = (folder.path().join("sum"), folder.path().join("memif"));
    let mut cc = Command::new("cc");
    cc.arg("-I").arg(source("c/include"));
    cc.args([source("c/examples/sum.c"), library("libwiresum.a")]);
    succeed(cc.args(["-lpthread", "-ldl", "-lm", "-o"]).arg(&sum));
    let link = format!("net_memif0,socket={},socket-abstract=no", socket.display());
    let switch = spawn_switch(|config| {
        (config.engine, config.listen) = (Engine::Dpdk, "10.77.0.254:9471".parse().unwrap());
        config.vdevs = vec![format!("{link},role=server")];
    });
    let eal_args = format!("--no-huge -m 64 --no-shconf --no-telemetry --vdev {link}");
    let mut rank = Command::new(sum);
    rank.envs(variables(&switch)).envs([
        ("WIRESUM_JOB", "sum"),
        ("WIRESUM_WORLD_SIZE", "1"),
        ("WIRESUM_TRANSPORT", "dpdk"),
        ("WIRESUM_SOURCE_ADDRESS", "10.77.0.1"),
        ("WIRESUM_EAL_ARGS", &eal_args),
    ]);
    assert_eq!(succeed(&mut rank).0, "1 + ... + 1 = 1\n");
}

#[test]
fn the_example_builds_with_pkg_config_as_c_and_as_cpp() {
    if !(program("pkg-config") && program("clang++")) {
        return;
    }
    let (folder, switch) = (tempfile::tempdir().unwrap(), spawn_switch(|_| ()));
    let folder = folder.path();
    symlink(library("libwiresum.so"), folder.join("libwiresum.so")).unwrap();
    succeed(Command::new(source("c/build")).arg(folder));
    let ranks = [("0", "cc -std=c99"), ("1", "clang++ -x c++")].map(|(rank, compiler)| {
        let flags = "$(pkg-config --cflags --libs wiresum) -Wall -Wextra -Werror -pedantic";
        let mut sh = Command::new("sh");
        sh.args(["-c", &format!("{compiler} \"$0\" {flags} -o {rank}")]);
        sh.arg(source("c/examples/sum.c")).current_dir(folder);
        succeed(sh.env("PKG_CONFIG_PATH", folder));
        let mut sum = Command::new(folder.join(rank));
        sum.env("LD_LIBRARY_PATH", folder)
            .envs([
                ("WIRESUM_SWITCH", &*switch.local_addr().to_string()),
                ("WIRESUM_JOB", "sum"),
            ])
            .envs([("WIRESUM_RANK", rank), ("WIRESUM_WORLD_SIZE", "2")]);
        sum
    });
    let running = ranks.map(|mut rank| rank.stdout(Stdio::piped()).spawn().unwrap());
    let printed = running.map(|rank| rank.wait_with_output().unwrap().stdout);
    assert_eq!(printed, [&b"1 + ... + 2 = 3\n"[..], b""]);
    assert_eq!(switch.handle().status().counters.completed(), 1);

    let (needs, _) = succeed(Command::new("ldd").arg(library("libwiresum.so")));
    assert!(
        needs.contains("libc.so") && !needs.contains("librte"),
        "{needs}"
    );
}
