//! `--protocol mpitofino`, which only `bench allreduce` speaks.

use serde_json::json;

use crate::common::{assert_fails, json, wiresum};

const LAB: &str = "-n 3 --protocol mpitofino --transport afxdp";

#[test]
fn calls_of_one_packet_and_of_many_messages_are_measured_on_both_engines() {
    if !wiresum_testkit::privileged() {
        return;
    }
    for (engine, loop_kind) in [("afxdp", ""), ("dpdk", "--load 200")] {
        let options = format!(
            "--engine {engine} --sizes 4,260,100KiB --iterations 6 --repeats 2 --breakdown {loop_kind}"
        );
        let report = json(&mut wiresum(&format!(
            "bench allreduce --json {LAB} {options}"
        )));
        assert!(report["machine"]["switch_kernel"].is_string(), "{report}");
        for (index, packets) in [1.0, 2.0, 400.0].into_iter().enumerate() {
            let result = &report["results"][index];
            let expected = json!({
                "protocol": "mpitofino", "engine": engine, "iterations": 6, "payload_bytes": 256,
                "packets_per_call": packets, "packets_in_flight": 256, "retransmits": 0,
            });
            for (field, value) in expected.as_object().unwrap() {
                assert_eq!(&result[field], value, "{field}");
            }
            let parts = &result["breakdown_us"];
            assert!(
                parts["switch"].is_null() && parts["network"].as_f64() > Some(0.0),
                "{result}"
            );
        }
    }
}

#[test]
fn every_other_command_refuses_it_with_the_reason() {
    for command in [
        "train data -n 2 --protocol mpitofino",
        "train data --protocol mpitofino --transport afxdp --switch 127.0.0.1:1 --rank 0 --world-size 1",
        "run -n 2 --protocol mpitofino -- true",
        "fed simulate data --clients 2 --protocol mpitofino",
    ] {
        assert_fails(
            &mut wiresum(command),
            2,
            "cannot recover from loss or notice duplicates",
        );
    }
}

#[test]
fn what_the_format_cannot_do_is_refused() {
    for (options, message) in [
        ("--type f32", "only i32"),
        ("--loss 0.01", "leave --loss out"),
        ("--channels 2", "one channel"),
        ("--baseline torch-wiresum", "does not speak mpitofino"),
    ] {
        assert_fails(
            &mut wiresum(&format!("bench allreduce {LAB} --engine afxdp {options}")),
            2,
            message,
        );
    }
}
