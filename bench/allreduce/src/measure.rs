//! One rank's part: making timed calls. `mpi.c` and `torch_rank.py` do the same for the baselines.

use std::time::Instant;

use wiresum_collective::{Group, Op, bf16, f16};

use crate::pattern::{self, Value};
use crate::workload::{Limits, Workload};
use crate::{ElementType, Error, Size};

/// One rank's calls of one size.
pub(crate) trait Calls {
    /// Makes and checks one, and returns its time in nanoseconds.
    fn timed_call(&mut self) -> Result<u64, Error>;

    fn barrier(&mut self) -> Result<(), Error>;

    /// Replaces each time with the longest of all ranks'.
    fn max(&mut self, times: &mut [u64]) -> Result<(), Error>;

    /// The slowest rank's time for each call after the warm-up.
    fn run(&mut self, workload: &Workload) -> Result<Vec<u64>, Error> {
        self.phase(workload.warm_up)?;
        self.phase(workload.limits)
    }

    /// After each batch the ranks agree on the calls' times and on the time spent, and so on
    /// whether to go on.
    fn phase(&mut self, limits: Limits) -> Result<Vec<u64>, Error> {
        let (start, mut times, mut elapsed_ns) = (Instant::now(), Vec::new(), 0);
        while let batch @ 1.. = limits.next_batch(times.len() as u64, elapsed_ns) {
            let done = times.len();
            times.reserve(batch as usize + 1);
            self.barrier()?;
            for _ in 0..batch {
                times.push(self.timed_call()?);
            }
            times.push(nanoseconds_since(start));
            self.max(&mut times[done..])?;
            elapsed_ns = times.pop().unwrap_or_default();
        }
        Ok(times)
    }
}

/// For each size, the slowest rank's time for each call, in nanoseconds.
pub(crate) fn measure(group: &mut Group, workload: &Workload) -> Result<Vec<Vec<u64>>, Error> {
    let one_size = match workload.element {
        ElementType::I32 => one_size::<i32>,
        ElementType::F16 => one_size::<f16>,
        ElementType::Bf16 => one_size::<bf16>,
        ElementType::F32 => one_size::<f32>,
        ElementType::F64 => one_size::<f64>,
    };
    workload
        .sizes
        .iter()
        .map(|&size| one_size(group, size, workload))
        .collect()
}

fn one_size<T: Value>(
    group: &mut Group,
    size: Size,
    workload: &Workload,
) -> Result<Vec<u64>, Error> {
    let mut timer = CallTimer {
        block: workload.block,
        group,
        data: vec![T::from_integer(0); size.bytes() / size_of::<T>()],
        call: 0,
    };
    timer.run(workload)
}

struct CallTimer<'a, T> {
    group: &'a mut Group,
    data: Vec<T>,
    call: u32,
    /// Floats are summed in blocks, and so rounded.
    block: bool,
}

impl<T: Value> Calls for CallTimer<'_, T> {
    fn barrier(&mut self) -> Result<(), Error> {
        Ok(self.group.barrier()?)
    }

    fn max(&mut self, times: &mut [u64]) -> Result<(), Error> {
        Ok(self.group.allreduce(times, Op::Max)?)
    }

    fn timed_call(&mut self) -> Result<u64, Error> {
        self.call += 1;
        pattern::fill(&mut self.data, self.call, self.group.rank());
        let start = Instant::now();
        match self.block {
            true => self.group.block_sum(&mut self.data)?,
            false => self.group.allreduce(&mut self.data, Op::Sum)?,
        }
        let took = nanoseconds_since(start);
        let check = match self.block {
            true => pattern::check_rounded,
            false => pattern::check,
        };
        check(&self.data, self.call, self.group.world_size())?;
        Ok(took)
    }
}

pub(crate) fn nanoseconds_since(start: Instant) -> u64 {
    start.elapsed().as_nanos() as u64
}
