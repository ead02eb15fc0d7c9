//! `wiresum bench allreduce --baseline echo`. Its ranks check the bytes that come back.

use std::fs;

use wiresum_testkit::privileged;

use crate::common::{assert_fails, json, stdout, wiresum};

const ECHO: &str = "bench allreduce --baseline echo --iterations 20 --repeats 2 --warm-up 0";

/// Sizes of a padded packet, and of more than a window. Returns the number of the echo's rows.
fn echo_rows(lab: &str) -> usize {
    let report = json(&mut wiresum(&format!("{ECHO} --sizes 4,1MiB --json {lab}")));
    let pairs = report["results"].as_array().unwrap().chunks(2);
    for pair in pairs.clone() {
        let (ours, echo) = (&pair[0], &pair[1]);
        assert_eq!([&ours["system"], &echo["system"]], ["wiresum", "echo"]);
        assert_eq!(echo["protocol"], "none");
        for field in "engine transport bytes workers oversubscribed iterations repeats".split(' ') {
            assert_eq!(echo[field], ours[field], "{field} with {lab}");
        }
        assert!(echo["min_us"].as_f64().unwrap() > 0.0, "{echo}");
    }
    pairs.len()
}

fn has_dpdk() -> bool {
    wiresum_testkit::require(wiresum_netio::dpdk::version().is_ok(), "DPDK")
}

#[test]
fn each_row_has_its_echo_whether_or_not_ranks_share_a_core() {
    assert_eq!(echo_rows("--sweep-workers 1,5 --type bf16"), 4);
}

#[test]
fn every_engine_reflects_the_packets_of_each_transport() {
    if !privileged() {
        return;
    }
    let engines = ["udp", "xdp", "afxdp"].into_iter();
    for engine in engines.chain(has_dpdk().then_some("dpdk")) {
        for transport in ["udp", "afxdp"] {
            let lab = format!("-n 2 --engine {engine} --transport {transport}");
            assert_eq!(echo_rows(&lab), 2);
        }
    }
}

#[test]
fn dpdk_ranks_are_echoed_over_memif() {
    if has_dpdk() {
        let lab = "--sweep-workers 1,3 --engine dpdk --transport dpdk";
        assert_eq!(echo_rows(lab), 4);
    }
}

#[test]
fn packets_keep_to_what_the_engine_takes_on_a_jumbo_link() {
    if privileged() {
        assert_eq!(echo_rows("-n 2 --engine afxdp --mtu 9000"), 2);
    }
}

#[test]
fn the_echo_is_in_the_table_the_files_and_the_report() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| stdout(&wiresum(line).current_dir(&folder).assert().success());
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let table = run(&format!("{ECHO} -n 2 --sizes 32 --csv csv --hdr-log log"));
    assert!(table.contains("udp to udp reflector"), "{table}");
    assert!(table.contains("of wiresum / median of echo ="), "{table}");
    assert_eq!(read("log").matches("\nTag=echo_i32_32B_2w,").count(), 2);
    let results = run(&format!("{ECHO} -n 2 --sizes 32 --json"));
    fs::write(folder.path().join("json"), results).unwrap();
    for file in ["csv", "json"] {
        run(&format!("report {file} --output page.html"));
        assert!(read("page.html").contains("echo, udp to udp"), "{file}");
    }
}

#[test]
fn a_running_switch_loss_and_other_protocols_are_refused() {
    let rank = "--switch 127.0.0.1:1 --job j --rank 0 --world-size 1";
    for (options, message) in [
        (rank, "only a lab can put a reflector"),
        ("-n 2 --loss 0.01", "leave --loss out"),
        ("-n 2 --protocol switchml", "leave --protocol out"),
    ] {
        assert_fails(&mut wiresum(&format!("{ECHO} {options}")), 2, message);
    }
}
