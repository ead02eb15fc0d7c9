//! Simulator runs, on all cores.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use wiresum_sim::{Scenario, Violation};

use crate::Error;
use crate::report::SimulatorTotals;

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The simulator catches a hang on its own clock. This many watches catch a loop in the code.
const STUCK_AFTER: u32 = 120;
const LOG_EVERY: u64 = 50_000;
const NONE: u64 = u64::MAX;

/// The runs are numbered from 0.
struct RunQueue {
    first_seed: u64,
    runs: u64,
    next: AtomicU64,
    /// By thread, the run that it is in.
    current: Vec<AtomicU64>,
}

pub(crate) fn run(first_seed: u64, runs: u64) -> Result<SimulatorTotals, Error> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let queue = Arc::new(RunQueue {
        first_seed,
        runs,
        next: AtomicU64::new(0),
        current: (0..threads).map(|_| AtomicU64::new(NONE)).collect(),
    });
    let (sender, results) = mpsc::channel();
    let start = Instant::now();
    // Not scoped, since a thread that is stuck cannot be joined.
    for (index, sender) in vec![sender; threads].into_iter().enumerate() {
        let queue = Arc::clone(&queue);
        thread::Builder::new()
            .spawn(move || queue.run(index, &sender))
            .map_err(Error::io("start a thread"))?;
    }
    let (mut total, mut seen) = (SimulatorTotals::default(), vec![(NONE, 0); threads]);
    loop {
        match results.recv_timeout(WATCH_INTERVAL) {
            Ok(Ok(part)) => total.merge(&part),
            Ok(Err(Violation { seed, what, .. })) => {
                queue.next.store(runs, Ordering::Relaxed);
                return Err(in_context(seed, Error::Misbehaved(what)));
            }
            Err(RecvTimeoutError::Timeout) => queue.watch(&mut seen)?,
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    total.seconds = start.elapsed().as_secs_f64();
    Ok(total)
}

impl RunQueue {
    fn run(&self, thread: usize, results: &Sender<Result<SimulatorTotals, Violation>>) {
        let mut part = SimulatorTotals::default();
        let taken = std::iter::repeat_with(|| self.next.fetch_add(1, Ordering::Relaxed));
        let outcome = taken
            .take_while(|&run| run < self.runs)
            .try_for_each(|run| {
                self.current[thread].store(run, Ordering::Relaxed);
                if run > 0 && run % LOG_EVERY == 0 {
                    tracing::info!("simulator: {run} of {} runs", self.runs);
                }
                let report = Scenario::of_seed(self.first_seed.wrapping_add(run)).run();
                report.map(|report| part.add(&report))
            });
        self.current[thread].store(NONE, Ordering::Relaxed);
        let _ = results.send(outcome.map(|()| part));
    }

    /// `seen` has each thread's run at the last watch, and for how many it has been in it.
    fn watch(&self, seen: &mut [(u64, u32)]) -> Result<(), Error> {
        for (current, (run, watches)) in self.current.iter().zip(seen) {
            let now = current.load(Ordering::Relaxed);
            *watches = if now == *run && now != NONE {
                *watches + 1
            } else {
                0
            };
            *run = now;
            if *watches == STUCK_AFTER {
                let hang =
                    Error::Hang(format!("it has run for {:?}", WATCH_INTERVAL * STUCK_AFTER));
                return Err(in_context(self.first_seed.wrapping_add(now), hang));
            }
        }
        Ok(())
    }
}

fn in_context(seed: u64, finding: Error) -> Error {
    finding.found_in(
        format!("simulator run {seed}"),
        format!("--sums 0 --runs 1 --seed {seed}"),
    )
}
