//! Runs that are killed again and again end as unbroken ones do.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{folder, objectives};
use crate::common::{Running, background};
use crate::switch_harness::Switch;
use crate::train_folder::Folder;

const KILLS: usize = 24;
const SAVING: &str = "--checkpoint state --checkpoint-every 1 --resume --output resumed";

fn drafts(folder: &Folder) -> usize {
    let names = folder.names();
    names.iter().filter(|name| name.starts_with('.')).count()
}

/// Waits for some new checkpoints, then for the next write or a while. False if the run has ended.
fn await_moment(folder: &Folder, first: &mut Running, random: &mut fastrand::Rng) -> bool {
    let began = Instant::now();
    let mut wait_until = |holds: &dyn Fn() -> bool| loop {
        if let Some(status) = first.0.try_wait().unwrap() {
            assert!(status.success(), "a resumed run failed");
            return false;
        }
        if holds() {
            return true;
        }
        assert!(began.elapsed() < Duration::from_secs(120), "no progress");
        sleep(Duration::from_micros(50));
    };
    let saved = || fs::read(folder.path("state")).ok();
    let saves = random.usize(..4);
    for _ in 0..saves {
        let before = saved();
        if !wait_until(&|| saved() != before) {
            return false;
        }
    }
    if random.bool() {
        return wait_until(&|| drafts(folder) > 0);
    }
    // With no save to wait for, this falls on joining, loading or resuming.
    sleep(Duration::from_micros(
        random.u64(..if saves == 0 { 30_000 } else { 3000 }),
    ));
    wait_until(&|| true)
}

fn survives_kills(options: &str, ranks: usize, seed: u64) {
    let (folder, switch) = (folder(), Switch::local(""));
    let workers = if ranks > 1 {
        format!("-n {ranks}")
    } else {
        String::new()
    };
    let unbroken = folder.train(&format!("{options} {workers} --output unbroken"));
    let finish = || {
        let resumed = folder.train(&format!("{options} {workers} {SAVING}"));
        assert_eq!(objectives(&resumed), objectives(&unbroken));
        assert!(folder.read("resumed") == folder.read("unbroken"));
        assert_eq!(drafts(&folder), 0);
        fs::remove_file(folder.path("state")).unwrap();
    };

    let (mut random, mut kills) = (fastrand::Rng::with_seed(seed), 0);
    for life in 0.. {
        assert!(life < 20 * KILLS, "the runs end too soon to be killed");
        let start = |rank| {
            let placement = match ranks {
                1 => String::new(),
                _ => format!(
                    "--switch {} --job life{life} --rank {rank} --world-size {ranks}",
                    switch.address
                ),
            };
            let mut command = background(&format!("train {options} {placement} {SAVING}"));
            command
                .current_dir(folder.path(""))
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            Running(command.spawn().unwrap())
        };
        let mut running: Vec<_> = (0..ranks).map(start).collect();
        let was_alive = await_moment(&folder, &mut running[0], &mut random);
        // One rank dies first, and the others get on as far as they can.
        drop(running.remove(random.usize(..ranks)));
        sleep(Duration::from_millis(random.u64(..2) * 10));
        drop(running);
        assert!(drafts(&folder) <= 2, "{:?}", folder.names());
        kills += usize::from(was_alive);
        if !was_alive || kills == KILLS {
            finish();
        }
        if kills == KILLS {
            return;
        }
    }
}

#[test]
fn one_worker_survives_kills() {
    survives_kills("three --model softmax --l1 0.001 --epochs 80", 1, 1);
}

#[test]
fn model_parallel_workers_survive_kills() {
    survives_kills("sparse --l2 1e-7 --epochs 80", 3, 2);
}

#[test]
#[ignore = "slow: run by make test-all"]
fn data_parallel_workers_survive_kills() {
    survives_kills("dense --parallel data --solver sgd --epochs 80", 2, 3);
}
