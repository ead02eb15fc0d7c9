//! How the echo's ranks keep in step with no switch: through a file that all of them map.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{io, slice, thread};

use memmap2::MmapRaw;
use wiresum_bench_common::files::{self, FileError};
use wiresum_collective::Config;
use wiresum_netio::IdleStrategy;

use crate::Error;
use crate::workload::MAX_BATCH;

const FILE: &str = "echo-rendezvous";
/// Nothing wakes a rank at a barrier, so once it has stopped polling it looks this often.
const BARRIER_SLEEP: Duration = Duration::from_micros(200);

/// What one rank writes.
#[repr(C, align(128))]
struct Entry {
    /// The calls that it has sent and the barriers that it has reached, which come in the same
    /// order on all ranks.
    steps: AtomicU64,
    /// A batch's times, and the time spent.
    values: [AtomicU64; MAX_BATCH as usize + 1],
}

pub(super) struct Rendezvous {
    map: MmapRaw,
    rank: usize,
    /// The other ranks on this one's CPU.
    neighbours: Vec<usize>,
    steps: u64,
    timeout: Duration,
}

impl Rendezvous {
    pub fn create(folder: &Path, ranks: usize) -> Result<(), FileError> {
        files::write(&folder.join(FILE), vec![0; ranks * size_of::<Entry>()])
    }

    pub fn open(folder: &Path, config: &Config, cpus: &[usize]) -> Result<Rendezvous, FileError> {
        let (path, rank) = (folder.join(FILE), config.rank);
        let map = || -> io::Result<MmapRaw> {
            MmapRaw::map_raw(&File::options().read(true).write(true).open(&path)?)
        };
        let is_neighbour = |&other: &usize| other != rank && cpus[other] == cpus[rank];
        Ok(Rendezvous {
            map: map().map_err(FileError::at(&path))?,
            rank,
            neighbours: (0..cpus.len()).filter(is_neighbour).collect(),
            steps: 0,
            timeout: config.timeout,
        })
    }

    fn entries(&self) -> &[Entry] {
        let count = self.map.len() / size_of::<Entry>();
        // SAFETY: the mapping is page-aligned, holds that many, and lasts as long as `self`. Any
        // bytes are a valid entry, and while ranks run they are touched only through its atomics.
        unsafe { slice::from_raw_parts(self.map.as_ptr().cast(), count) }
    }

    fn step(&mut self) {
        self.steps += 1;
        self.entries()[self.rank].steps.store(self.steps, Release);
    }

    /// Calls `pause` until `rank` has come as far as this one.
    fn wait_for(&self, rank: usize, mut pause: impl FnMut(Instant)) -> Result<(), Error> {
        let (steps, mut latest) = (&self.entries()[rank].steps, None);
        loop {
            let theirs = steps.load(Acquire);
            if theirs >= self.steps {
                return Ok(());
            }
            let now = Instant::now();
            latest = latest.filter(|&(seen, _)| seen == theirs);
            if now - latest.get_or_insert((theirs, now)).1 > self.timeout {
                let timeout = self.timeout;
                return Err(Error::EchoStalled { rank, timeout });
            }
            pause(now);
        }
    }

    /// Says that this rank has sent all of a call, and lets the others on its CPU do so.
    ///
    /// No sum can be complete before they have. Even the last of them yields: if it ran on into
    /// the next call, the others' time for this one would hold a second send of its.
    pub fn take_turns(&mut self) -> Result<(), Error> {
        self.step();
        if !self.neighbours.is_empty() {
            thread::yield_now();
        }
        let mut neighbours = self.neighbours.iter();
        neighbours.try_for_each(|&rank| self.wait_for(rank, |_| thread::yield_now()))
    }

    pub fn barrier(&mut self) -> Result<(), Error> {
        self.step();
        let mut idle = IdleStrategy::default();
        (0..self.entries().len()).try_for_each(|rank| {
            self.wait_for(rank, |now| {
                if idle.pause(now) {
                    thread::sleep(BARRIER_SLEEP);
                }
            })
        })
    }

    /// Replaces each value with the largest of all ranks'. A barrier must precede the next use.
    pub fn max(&mut self, values: &mut [u64]) -> Result<(), Error> {
        let own = &self.entries()[self.rank].values[..values.len()];
        for (shared, value) in own.iter().zip(&*values) {
            shared.store(*value, Relaxed);
        }
        self.barrier()?;
        for entry in self.entries() {
            for (value, shared) in values.iter_mut().zip(&entry.values) {
                *value = shared.load(Relaxed).max(*value);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use wiresum_lab::Scratch;

    use super::*;

    fn ranks<const N: usize>(cpus: [usize; N], timeout: Duration) -> [Rendezvous; N] {
        let folder = Scratch::new().unwrap();
        Rendezvous::create(folder.path(), N).unwrap();
        std::array::from_fn(|rank| {
            let mut config = Config::new("", "", rank, N);
            config.timeout = timeout;
            Rendezvous::open(folder.path(), &config, &cpus).unwrap()
        })
    }

    #[test]
    fn every_rank_gets_the_slowest_time_of_each_call() {
        let all = ranks([0, 1], Duration::from_secs(30));
        thread::scope(|scope| {
            for (mut rank, mut times) in all.into_iter().zip([[1, 9, 3], [2, 4, 3]]) {
                scope.spawn(move || {
                    rank.max(&mut times).unwrap();
                    assert_eq!(times, [2, 9, 3]);
                });
            }
        });
    }

    #[test]
    fn a_call_waits_only_for_the_ranks_on_its_cpu_and_not_for_ever() {
        let [mut first, mut alone, mut third] = ranks([0, 1, 0], Duration::from_millis(10));
        alone.take_turns().unwrap();
        let stalled = first.take_turns();
        assert!(matches!(stalled, Err(Error::EchoStalled { rank: 2, .. })));
        third.take_turns().unwrap();
    }
}
