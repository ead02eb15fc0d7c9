//! What a process holds, and whether that grows.

use std::fs;

use serde::{Deserialize, Serialize};
use wiresum_bench_common::procfs;

use crate::Error;

/// A leak of a few bytes a packet passes it within seconds.
const TOLERANCE: u64 = 1 << 20;
/// The allocator keeps the room of the most jobs that have run at once, about 12 MB each.
const MAPPED_TOLERANCE: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Footprint {
    /// What it has allocated and not freed.
    bytes: u64,
    /// Its private, writable mappings. The resident size would also rise as traffic first touches
    /// the far end of a fixed buffer.
    mapped: u64,
    /// Open descriptors, which hold the kernel's memory: a job's XDP maps, for one.
    descriptors: u64,
}

impl Footprint {
    pub fn of_this_process() -> Result<Footprint, Error> {
        let mapped = procfs::bytes("/proc/self/status", "VmData");
        let mapped = mapped.ok_or(std::io::ErrorKind::InvalidData);
        let descriptors = fs::read_dir("/proc/self/fd").map_err(Error::io("list /proc/self/fd"))?;
        Ok(Footprint {
            bytes: allocated(),
            mapped: mapped.map_err(Error::io("find VmData in /proc/self/status"))?,
            descriptors: descriptors.count() as u64,
        })
    }
}

#[cfg(target_env = "gnu")]
fn allocated() -> u64 {
    // SAFETY: it only reads the allocator's counts.
    let counts = unsafe { libc::mallinfo() };
    u64::from(counts.uordblks as u32) + u64::from(counts.hblkhd as u32)
}

#[cfg(not(target_env = "gnu"))]
fn allocated() -> u64 {
    0
}

/// By how many bytes the least of the last quarter of `samples` exceeds the most of the first
/// quarter. That looks past warming up, and past buffers that come and go.
pub(crate) fn growth(who: &str, samples: &[Footprint]) -> Result<u64, Error> {
    let quarter = samples.len().div_ceil(4);
    let (early, late) = (&samples[..quarter], &samples[samples.len() - quarter..]);
    let rise = |unit: &str, tolerance, read: fn(&Footprint) -> u64| {
        let from = early.iter().map(read).max().unwrap_or(0);
        let to = late.iter().map(read).min().unwrap_or(0);
        match to.saturating_sub(from) {
            rise if rise <= tolerance => Ok(rise),
            _ => Err(Error::Growth(format!(
                "{who} went from {from} to {to} {unit}"
            ))),
        }
    };
    rise("open descriptors", 0, |sample| sample.descriptors)?;
    rise("mapped bytes", MAPPED_TOLERANCE, |sample| sample.mapped)?;
    rise("bytes", TOLERANCE, |sample| sample.bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(sample: impl Fn(u64) -> (u64, u64)) -> Vec<Footprint> {
        let footprint = |(bytes, descriptors)| Footprint {
            bytes,
            mapped: bytes,
            descriptors,
        };
        (0..100).map(sample).map(footprint).collect()
    }

    #[test]
    fn steady_leaks_are_growth_but_warming_up_and_passing_buffers_are_not() {
        for leak in [series(|i| (i << 15, 9)), series(|i| (0, 9 + i / 50))] {
            assert!(matches!(growth("it", &leak), Err(Error::Growth(_))));
        }
        for sound in [
            series(|i| (i.min(9) << 20, 9)),
            series(|i| ((i % 7) << 22, 9 + i % 2)),
        ] {
            assert_eq!(growth("it", &sound).unwrap(), 0);
        }
    }

    #[test]
    fn memory_that_this_process_takes_is_seen() {
        let before = Footprint::of_this_process().unwrap();
        let taken = std::hint::black_box(vec![1_u8; 64 << 20]);
        let after = Footprint::of_this_process().unwrap();
        assert!(after.mapped > before.mapped + taken.len() as u64 / 2);
        assert!(after.bytes > before.bytes + taken.len() as u64 / 2);
    }
}
