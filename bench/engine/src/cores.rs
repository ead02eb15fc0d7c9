//! Timing the same work on several cores at once.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_dataplane::pin_to_cpu;

use crate::Error;

/// What one core has done.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) packets: u64,
    pub(crate) time: Duration,
}

/// Of all together.
pub(crate) fn packets_per_second(
    cores: impl IntoIterator<Item = Result<Timing, Error>>,
) -> Result<f64, Error> {
    let rate = |it: Timing| it.packets as f64 / it.time.as_secs_f64();
    cores.into_iter().map(|timing| timing.map(rate)).sum()
}

/// Starts the clocks of so many threads together, so that none runs alone.
pub(crate) struct Stopwatch {
    start: Barrier,
    span: Duration,
}

impl Stopwatch {
    pub(crate) fn new(threads: usize, span: Duration) -> Stopwatch {
        let start = Barrier::new(threads);
        Stopwatch { start, span }
    }

    /// The lap gives the time since then, once the span is over.
    pub(crate) fn start(&self) -> Lap {
        self.start.wait();
        Lap {
            start: Instant::now(),
            span: self.span,
            bursts: 0,
        }
    }
}

pub(crate) struct Lap {
    start: Instant,
    span: Duration,
    bursts: u32,
}

impl Lap {
    /// Called after each burst, it reads the clock only now and then.
    #[inline]
    pub(crate) fn end(&mut self) -> Option<Duration> {
        self.bursts += 1;
        let elapsed = self.bursts.is_multiple_of(64).then(|| self.start.elapsed());
        elapsed.filter(|&elapsed| elapsed >= self.span)
    }
}

/// Runs `work` with each number below that of `cpus`, on that CPU. It must start the stopwatch.
pub(crate) fn on_each(
    cpus: &[usize],
    span: Duration,
    work: impl Fn(usize, &Stopwatch) -> Result<Timing, Error> + Sync,
) -> Result<f64, Error> {
    let (stopwatch, work) = (&Stopwatch::new(cpus.len(), span), &work);
    thread::scope(|scope| {
        let spawn = |(core, &cpu)| {
            scope.spawn(move || {
                let pinned = pin_to_cpu(cpu).map_err(Error::io("pin a thread"));
                pinned.and(work(core, stopwatch))
            })
        };
        let threads = Vec::from_iter(cpus.iter().enumerate().map(spawn));
        let joined = threads.into_iter().map(|thread| thread.join());
        packets_per_second(joined.map(|it| it.unwrap_or_else(|it| std::panic::resume_unwind(it))))
    })
}
