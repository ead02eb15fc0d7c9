//! `wiresum bench share`. How evenly a link is shared is tested on the simulator's clock.

use crate::common::{assert_fails, json, stdout, wiresum};

#[test]
fn two_jobs_and_a_stream_all_move_and_together_fit_the_link() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let command = "bench share --rate 100mbit --tcp reno --seconds 1 --json";
    let report = json(&mut wiresum(command));
    let flows = ["jobs", "streams"].map(|kind| report[kind].as_array().unwrap());
    assert_eq!(flows.map(Vec::len), [2, 1]);
    let rate = |flow: &serde_json::Value| flow["gbit_per_s"].as_f64().unwrap();
    let rates = Vec::from_iter(flows.into_iter().flatten().map(rate));
    assert!(rates.iter().all(|&rate| rate > 0.0), "{report}");
    // Packets count as they are sent, so a queue's worth may not have crossed the link.
    assert!(rates.iter().sum::<f64>() < 0.115, "{report}");
    assert!(report["round_trip_us"].as_f64().unwrap() > 0.0);
    assert!(report.get("small").is_none());
}

#[test]
fn a_small_job_is_timed_alone_and_beside_a_bulk_job_at_its_own_pace() {
    if !wiresum_testkit::privileged() {
        return;
    }
    let command = "bench share -n 3 --rate 100mbit --jobs 1 --small --seconds 1";
    let report = json(wiresum(command).arg("--json"));
    assert_eq!(report["jobs"].as_array().unwrap().len(), 1);
    assert!(report["jobs"][0]["gbit_per_s"].as_f64().unwrap() > 0.0);
    let small = |field: &str| report["small"][field].as_f64().unwrap();
    assert_eq!(small("bytes"), 32.0);
    for phase in ["alone", "beside"] {
        assert!(small(&format!("{phase}_p50_us")) > 0.0, "{report}");
        let calls = small(&format!("{phase}_calls"));
        assert!((1.0..=101.0).contains(&calls), "{report}");
    }
    let added = small("beside_p50_us") - small("alone_p50_us");
    assert!((small("added_us") - added).abs() < 1e-3, "{report}");

    let table = stdout(&wiresum(command).args(["--loss", "0.02"]).assert().success());
    assert!(table.contains("median 32-byte call took"), "{table}");
}

#[test]
fn an_unlimited_link_and_an_unknown_congestion_control_are_refused() {
    assert_fails(&mut wiresum("bench share"), 2, "--rate");
    if wiresum_testkit::privileged() {
        let mut command = wiresum("bench share --rate 1gbit --tcp tahoe");
        assert_fails(&mut command, 2, "\"tahoe\"");
    }
}
