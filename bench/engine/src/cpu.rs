//! The processor time that a measurement used.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::Error;

/// For an engine that has just opened to start its threads.
const SETTLE: Duration = Duration::from_millis(100);

/// The time for which the machine's CPUs have been busy, interrupts and softirqs included.
pub(crate) fn machine_time() -> Result<Duration, Error> {
    let stat = std::fs::read_to_string("/proc/stat").map_err(Error::io("read /proc/stat"))?;
    // The first line has user, nice, system, idle, iowait, irq and softirq time, in that order.
    let ticks = stat.split_whitespace().skip(1).take(7).enumerate();
    let busy = ticks.filter(|(column, _)| !matches!(column, 3 | 4));
    let busy: u64 = busy
        .filter_map(|(_, ticks)| ticks.parse::<u64>().ok())
        .sum();
    Ok(Duration::from_secs(busy) / rustix::param::clock_ticks_per_second() as u32)
}

/// The share of one core that this process uses while the calling thread sleeps for `span`.
pub(crate) fn own_share(span: Duration) -> f64 {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    std::thread::sleep(SETTLE);
    let before = used();
    std::thread::sleep(span);
    (used() - before).div_duration_f64(span)
}
