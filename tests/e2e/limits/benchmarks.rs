//! The options of the benchmarks.

use std::net::UdpSocket;

use super::rlimits::{ONCE, Rlimits, SMALL, empty, refused, works};

#[test]
fn a_run_has_64_sizes_and_100_repeats() {
    let folder = empty();
    let job = |sizes: usize, repeats: usize| {
        let sizes = Vec::from_iter((1..=sizes).map(|size| (4 * size).to_string())).join(",");
        let options = format!("--iterations {repeats} --repeats {repeats} --warm-up 0");
        format!("bench allreduce -n 1 --sizes {sizes} {options}")
    };
    works(&folder, &job(64, 1));
    works(&folder, &job(1, 100));
    refused(&folder, &job(65, 1), "1 to 64 sizes");
    refused(&folder, &job(1, 101), "1 to 100 repeats");
}

#[test]
#[ignore = "slow: run by make test-all"]
fn a_vector_has_1_gib() {
    let limits = Rlimits {
        mebibytes: SMALL.mebibytes + 3 * 1024,
        cpu_seconds: 60,
    };
    let job = |size| format!("bench allreduce -n 1 --sizes {size} {ONCE}");
    limits.works(&empty(), &job("1GiB"));
    refused(&empty(), &job("1073741828"), "1 GiB");
}

/// At these limits a run takes minutes, so it gets only as far as a switch that never answers.
#[test]
fn a_run_has_10_million_calls_and_a_minute_to_warm_up() {
    let (folder, silent) = (empty(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let placement = format!("--switch {}", silent.local_addr().unwrap());
    let rank = format!("bench allreduce {placement} --job j --rank 0 --world-size 1 --timeout 0.1");
    let longest = format!("{rank} --iterations 10000000 --warm-up 60s");
    SMALL.fails(&folder, &longest, 1, "no switch answered");
    refused(
        &folder,
        &format!("{rank} --iterations 10000001"),
        "10000000",
    );
    refused(&folder, &format!("{rank} --warm-up 61s"), "0 to 60 s");
}

#[test]
fn training_is_timed_up_to_1000_times() {
    let job = |repeats| format!("bench train --shape 16x2 --epochs 1 --repeats {repeats}");
    works(&empty(), &job(1000));
    refused(&empty(), &job(1001), "1..=1000");
}
