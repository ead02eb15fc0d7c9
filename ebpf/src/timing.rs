//! The kernel's logs of timed jobs, which `bpf/timing.h` keeps.

use std::time::Duration;

use aya::maps::{HashMap, MapData};
use wiresum_protocol::JobKey;
use wiresum_protocol::timing::RankLog;

use crate::Error;
use crate::limits::CLOCK_READINGS;
use crate::maps::Log;
use crate::object::Object;

const CLOCK: &str = "wiresum_clock";
const CLOCK_TRIALS: usize = 21;

pub struct CallLogs(HashMap<MapData, u32, Log>);

fn keys(job: JobKey, ranks: usize) -> impl Iterator<Item = u32> {
    (0..ranks as u32).map(move |rank| u32::from(job.id.0) << 8 | rank)
}

impl CallLogs {
    pub fn new(object: &mut Object) -> Result<CallLogs, Error> {
        object.load(CLOCK)?;
        Ok(CallLogs(object.take_map("call_logs")?))
    }

    /// Starts those that the job does not have yet.
    pub fn read(&mut self, job: JobKey, ranks: usize) -> Result<Vec<RankLog>, Error> {
        let read = |key| match self.0.get(&key, 0) {
            Ok(Log { records, .. }) => Ok(records),
            Err(_) => {
                let (token, records) = (job.token.0, RankLog::default());
                self.0.insert(key, Log { token, records }, 0)?;
                Ok(records)
            }
        };
        keys(job, ranks).map(read).collect()
    }

    pub fn remove(&mut self, job: JobKey, ranks: usize) {
        // Most jobs have none.
        let _ = keys(job, ranks).try_for_each(|key| self.0.remove(&key));
    }
}

/// Of one reading in an XDP program.
pub fn clock_cost(object: &Object) -> Result<Duration, Error> {
    let trial = |_| Ok(object.time_frame(CLOCK, &[0; 64])?.1 / CLOCK_READINGS);
    let mut trials = (0..CLOCK_TRIALS)
        .map(trial)
        .collect::<Result<Vec<_>, Error>>()?;
    Ok(*trials.select_nth_unstable(CLOCK_TRIALS / 2).1)
}
