//! `wiresum bench train`.

use crate::common::{assert_fails, json, wiresum};

#[test]
fn one_worker_and_three_reach_the_same_objective() {
    for data in [
        "--shape 600x50",
        "--shape 900x400 --density 0.05 --model softmax --class-weight 3:2",
    ] {
        let [alone, three] = ["", "-n 3"].map(|workers| {
            json(&mut wiresum(&format!(
                "bench train {data} --l2 0.01 --json {workers}"
            )))
        });
        assert_eq!(
            (&alone["workers"], &three["workers"]),
            (&1.into(), &3.into())
        );
        assert!(alone["converged"] == true && three["converged"] == true);
        let objectives = [&alone, &three].map(|run| run["objective"].as_f64().unwrap());
        assert!(
            (objectives[0] - objectives[1]).abs() < 1e-3,
            "{objectives:?}"
        );
        assert!(three["stored_values"].as_u64() < alone["stored_values"].as_u64());
    }
}

#[test]
fn the_report_has_the_epoch_beside_a_plain_sum_and_the_memory() {
    let run = json(&mut wiresum("bench train --shape 500x64 --epochs 3 --json"));
    assert_eq!(run["shard_bytes"], 500 * 64 * 4);
    for field in [
        "epoch_seconds",
        "epoch_gbyte_per_s",
        "sum_gbyte_per_s",
        "state_bytes",
        "peak_rss_bytes",
        "samples_per_second",
    ] {
        assert!(run[field].as_f64().unwrap() > 0.0, "{field}");
    }
}

#[test]
fn the_kernel_can_be_chosen() {
    let command = || wiresum("bench train --shape 50x20 --json");
    assert_eq!(
        json(command().env("WIRESUM_KERNEL", "portable"))["kernel"],
        "dense-portable"
    );
    assert_fails(command().env("WIRESUM_KERNEL", "fast"), 2, "WIRESUM_KERNEL");
}

#[test]
fn shapes_that_cannot_be_made_are_refused() {
    for (arguments, message) in [
        ("--shape 100", "ROWSxFEATURES"),
        ("--shape 0x5", "ROWSxFEATURES"),
        ("--shape 5x5 --density 0", "above 0"),
        ("--shape 4000000000x100000000", "smaller --shape"),
    ] {
        assert_fails(
            &mut wiresum(&format!("bench train {arguments}")),
            2,
            message,
        );
    }
}
