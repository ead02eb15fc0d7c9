//! Many jobs on one switch, some of them killed. Every rank checks every sum, and ends at a wrong
//! one.

use std::collections::BTreeMap;

use rustix::process::Signal;
use serde_json::Value;

use crate::common::Running;
use crate::switch_harness::{Switch, assert_failed_with, each, inside, stderr_of};

const JOBS: usize = 16;
const VICTIMS: usize = 6;
/// In seconds. Only a victim's has to run out.
const VICTIMS_TIMEOUT: u32 = 4;
const SURVIVORS_TIMEOUT: u32 = 120;

/// One field of each running job, by name.
fn by_job(status: &Value, field: &str) -> BTreeMap<String, u64> {
    let jobs = status["jobs"].as_array().unwrap().iter();
    let entry = |job: &Value| Some((job["name"].as_str()?.to_owned(), job[field].as_u64()?));
    jobs.filter(|job| job["state"] == "running")
        .map(|job| entry(job).unwrap())
        .collect()
}

/// Kills one rank or both, and returns the other with the number of the dead one.
fn strike(ranks: [Running; 2], random: &mut fastrand::Rng) -> Option<(Running, usize)> {
    let (mut ranks, dead) = (Vec::from(ranks), random.usize(..2));
    ranks.remove(dead).signal(Signal::KILL);
    ranks.pop().zip(Some(dead)).filter(|_| random.bool())
}

fn survive(engine: &str, seed: u64) {
    let engines = [engine];
    let Some((_, network)) = each(&engines, 2).next() else {
        return;
    };
    let switch = Switch::on(&network, engine);
    let mut random = fastrand::Rng::with_seed(seed);
    let doomed = random.choose_multiple(0..JOBS, VICTIMS);
    let (mut victims, mut survivors) = (Vec::new(), BTreeMap::new());
    for job in 0..JOBS {
        let name = format!("job{job}");
        let start = |timeout| {
            let rank = |rank| switch.endless_rank(&name, rank, 2, timeout);
            [0, 1].map(|worker| inside(network.worker(worker), || rank(worker)))
        };
        match doomed.contains(&job) {
            true => victims.push(start(VICTIMS_TIMEOUT)),
            false => drop(survivors.insert(name.clone(), start(SURVIVORS_TIMEOUT))),
        }
    }

    network.worker(0).enter().unwrap();
    let full = switch.status_once("all jobs make sums", |status| {
        let sums = by_job(status, "completed");
        sums.len() == JOBS && sums.values().all(|&sums| sums > 0)
    });
    let mut memory = by_job(&full, "memory_bytes");
    assert!(memory.values().all(|&bytes| bytes > 0));
    memory.retain(|name, _| survivors.contains_key(name));

    let struck = victims.into_iter().map(|ranks| strike(ranks, &mut random));
    for (witness, dead) in Vec::from_iter(struck.flatten()) {
        assert_failed_with(witness, &format!("rank {dead} of 2 sent nothing"));
    }
    let after = switch.status_once("the dead are gone", |status| {
        status["jobs"].as_array().unwrap().len() <= JOBS - VICTIMS
    });
    assert_eq!(by_job(&after, "memory_bytes"), memory);
    assert_eq!(after["memory_bytes"], memory.values().sum::<u64>());

    // The newcomers get the memory that the dead left.
    switch.run_job(network.workers(), "");
    let sums = by_job(&after, "completed");
    switch.status_once("every survivor goes on", |status| {
        let now = by_job(status, "completed");
        // One that has failed is named below.
        sums.iter()
            .all(|(name, then)| now.get(name).is_none_or(|&now| now > then + 100))
    });
    for (name, ranks) in &mut survivors {
        for rank in ranks {
            let ended = rank.0.try_wait().unwrap();
            assert!(ended.is_none(), "{name}: {}", stderr_of(rank));
        }
    }
    let running = by_job(&switch.status(), "completed");
    assert!(survivors.keys().all(|name| running.contains_key(name)));
}

#[test]
fn survivors_sums_are_right_and_the_memory_of_the_dead_returns_on_udp() {
    survive("udp", 1);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn survivors_sums_are_right_and_the_memory_of_the_dead_returns_on_xdp() {
    survive("xdp", 2);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn survivors_sums_are_right_and_the_memory_of_the_dead_returns_on_afxdp() {
    survive("afxdp", 3);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn survivors_sums_are_right_and_the_memory_of_the_dead_returns_on_dpdk() {
    survive("dpdk", 4);
}
