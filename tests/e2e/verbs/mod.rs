//! The `verbs` transport: refused where it cannot run, on a mock adapter, and on soft RoCE.

mod mock;
mod soft_roce;

use std::path::Path;

use serde_json::Value;

use crate::common::{assert_fails, json, wiresum};
use crate::train_folder::Folder;

const VERBS: &str = "--transport verbs";
/// It fails before it sends.
const LONE_RANK: &str = "bench allreduce --switch 127.0.0.1:9 --job lone --rank 0 --world-size 1";

#[track_caller]
fn assert_not_ready(diagnosis: &Value, problem: &str) {
    let readiness = &diagnosis["transports"]["verbs"];
    let problems = readiness["problems"].to_string();
    assert!(
        readiness["ready"] == false && problems.contains(problem),
        "{readiness}"
    );
}

#[test]
fn without_the_library_only_the_transport_is_refused() {
    let folder = Folder::with(&[("libibverbs.so.1", "no library")]);
    let without = |arguments: &str| {
        let mut command = wiresum(arguments);
        command.env("LD_LIBRARY_PATH", folder.path(""));
        command
    };
    let advice = "apt install libibverbs1 ibverbs-providers";
    assert_fails(&mut without(&format!("{LONE_RANK} {VERBS}")), 1, advice);
    assert_not_ready(&json(&mut without("doctor --json")), advice);
    without("bench allreduce -n 2 --sizes 32 --iterations 10")
        .assert()
        .success();
}

#[test]
fn another_protocol_is_refused() {
    for protocol in ["native", "switchml"] {
        let arguments = format!("{LONE_RANK} {VERBS} --protocol {protocol}");
        assert_fails(&mut wiresum(&arguments), 2, "give --protocol roce");
    }
}

#[test]
fn a_lab_has_soft_roce_or_says_what_the_kernel_lacks() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let mut lab = wiresum(&format!("run -n 1 --engine afxdp {VERBS} -- true"));
    let output = lab.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => assert!(Path::new("/sys/class/infiniband").is_dir()),
        Some(1) => assert!(said.contains("rdma_rxe"), "{said}"),
        _ => panic!("{}: {said}", output.status),
    }
}
