//! One rank's part: making timed calls. `mpi.c` and `torch_rank.py` do the same for the baselines.

use std::time::Instant;

use wiresum_collective::{bf16, f16};

use crate::breakdown::{self, Stopwatch};
use crate::pattern::{self, Value};
use crate::schedule::Schedule;
use crate::series::{Details, Round};
use crate::worker::{Sent, Worker};
use crate::workload::{Case, Limits, MAX_BATCH, Workload};
use crate::{ElementType, Error};

/// One rank's calls of one size.
pub(crate) trait Calls {
    /// Starts with the other ranks, makes and checks `count` calls, and adds their times in nanoseconds.
    fn batch(&mut self, count: u64, times: &mut Vec<u64>) -> Result<(), Error>;

    fn max_batch(&self) -> u64 {
        MAX_BATCH
    }

    /// Replaces each time with the longest of all ranks'.
    fn max(&mut self, times: &mut [u64]) -> Result<(), Error>;

    /// The slowest rank's time for each call. After each batch the ranks agree on the calls' times
    /// and on the time spent, and so on whether to go on.
    fn phase(&mut self, limits: Limits) -> Result<Vec<u64>, Error> {
        let (start, mut times, mut elapsed_ns) = (Instant::now(), Vec::new(), 0);
        while let batch @ 1.. = limits
            .next_batch(times.len() as u64, elapsed_ns)
            .min(self.max_batch())
        {
            let done = times.len();
            times.reserve(batch as usize + 1);
            self.batch(batch, &mut times)?;
            times.push(nanoseconds_since(start));
            self.max(&mut times[done..])?;
            elapsed_ns = times.pop().unwrap_or_default();
        }
        Ok(times)
    }
}

/// A round for each of the workload's cases.
pub(crate) fn measure(worker: &mut Worker, workload: &Workload) -> Result<Vec<Round>, Error> {
    let one_case = match workload.element {
        ElementType::I32 => one_case::<i32>,
        ElementType::F16 => one_case::<f16>,
        ElementType::Bf16 => one_case::<bf16>,
        ElementType::F32 => one_case::<f32>,
        ElementType::F64 => one_case::<f64>,
    };
    let cases = Case::all(&workload.sizes, &workload.loads);
    cases.map(|case| one_case(worker, case, workload)).collect()
}

fn one_case<T: Value>(
    worker: &mut Worker,
    case: Case,
    workload: &Workload,
) -> Result<Round, Error> {
    let mut timer = CallTimer {
        worker,
        data: vec![T::from_integer(0); case.size.bytes() / size_of::<T>()],
        call: 0,
        block: workload.block,
        schedule: None,
        stopwatch: None,
        sent: Sent::default(),
    };
    if workload.breakdown {
        let switch_clock = timer.worker.time_in_switch()?;
        timer.worker.time_waits(false);
        timer.batch(1, &mut Vec::new())?;
        timer.worker.time_waits(timer.sent.packets == 1);
        timer.stopwatch = Some(Stopwatch::new(switch_clock));
    }
    timer.start_phase(case);
    timer.phase(workload.warm_up)?;
    timer.start_phase(case);
    let times = timer.phase(workload.limits)?;

    let CallTimer {
        worker,
        schedule,
        stopwatch,
        sent,
        ..
    } = timer;
    let details = Details {
        packets: sent.packets,
        retransmits: worker.gather(&sent.retransmits)?.iter().sum(),
        payload_bytes: worker.payload_bytes(),
        packets_in_flight: worker.packets_in_flight()?,
        span: schedule.map(|it| it.span()),
        is_overloaded: case.load.map(|load| load.has_overloaded(&times)),
        breakdown: stopwatch.map(|it| it.finish(worker)).transpose()?,
    };
    Ok(Round { times, details })
}

struct CallTimer<'a, T> {
    worker: &'a mut Worker,
    data: Vec<T>,
    call: u32,
    /// Floats are summed in blocks, and so rounded.
    block: bool,
    /// These three are of the phase.
    schedule: Option<Schedule>,
    stopwatch: Option<Stopwatch>,
    sent: Sent,
}

impl<T: Value> CallTimer<'_, T> {
    fn start_phase(&mut self, case: Case) {
        self.schedule = case.load.map(Schedule::new);
        self.stopwatch = self.stopwatch.take().map(Stopwatch::restart);
        self.sent = Sent::default();
    }

    fn timed_call(&mut self) -> Result<u64, Error> {
        self.call += 1;
        pattern::fill(&mut self.data, self.call, self.worker.rank);
        let start = self
            .schedule
            .as_mut()
            .map_or_else(Instant::now, Schedule::next_due);
        self.worker.sum(&mut self.data, self.block)?;
        let took = nanoseconds_since(start);
        if let Some(stopwatch) = &mut self.stopwatch {
            stopwatch.note_call(self.worker);
        }
        let check = match self.block {
            true => pattern::check_rounded,
            false => pattern::check,
        };
        check(&self.data, self.call, self.worker.world_size)?;
        Ok(took)
    }
}

impl<T: Value> Calls for CallTimer<'_, T> {
    fn batch(&mut self, count: u64, times: &mut Vec<u64>) -> Result<(), Error> {
        match &mut self.schedule {
            Some(schedule) => schedule.resume(self.worker)?,
            None => self.worker.barrier()?,
        }
        // That wait is of no timed call.
        self.worker.take_wait();
        let (before, done) = (self.worker.sent(), times.len());
        for _ in 0..count {
            times.push(self.timed_call()?);
        }
        self.schedule.iter_mut().for_each(Schedule::pause);
        let after = self.worker.sent();
        self.sent.packets += after.packets - before.packets;
        self.sent.retransmits += after.retransmits - before.retransmits;
        let calls = before.calls + 1..after.calls + 1;
        let finish = |it: &mut Stopwatch| it.finish_batch(self.worker, calls, &times[done..]);
        self.stopwatch.as_mut().map_or(Ok(()), finish)
    }

    fn max_batch(&self) -> u64 {
        let limits = [
            self.schedule.as_ref().map(Schedule::max_batch),
            self.stopwatch.as_ref().map(|_| breakdown::MAX_BATCH),
        ];
        limits.into_iter().flatten().fold(MAX_BATCH, u64::min)
    }

    fn max(&mut self, times: &mut [u64]) -> Result<(), Error> {
        self.worker.max(times)
    }
}

pub(crate) fn nanoseconds_since(start: Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}
