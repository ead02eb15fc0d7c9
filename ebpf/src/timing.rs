//! The kernel's logs of timed jobs, which `bpf/timing.h` keeps.

use std::time::Duration;

use aya::maps::{HashMap, MapData};
use wiresum_protocol::Token;
use wiresum_protocol::timing::RankLog;

use crate::Error;
use crate::limits::CLOCK_READINGS;
use crate::maps::{Log, LogKey};
use crate::object::Object;

const CLOCK: &str = "wiresum_clock";
const CLOCK_TRIALS: usize = 21;

pub struct CallLogs(HashMap<MapData, LogKey, Log>);

fn keys(Token(token): Token, ranks: usize) -> impl Iterator<Item = LogKey> {
    (0..ranks as u64).map(move |rank| LogKey { token, rank })
}

impl CallLogs {
    pub fn new(object: &mut Object) -> Result<CallLogs, Error> {
        object.load(CLOCK)?;
        Ok(CallLogs(object.take_map("call_logs")?))
    }

    /// Starts those that the job does not have yet.
    pub fn read(&mut self, job: Token, ranks: usize) -> Result<Vec<RankLog>, Error> {
        let read = |key| match self.0.get(&key, 0) {
            Ok(Log { records }) => Ok(records),
            Err(_) => {
                let records = RankLog::default();
                self.0.insert(key, Log { records }, 0)?;
                Ok(records)
            }
        };
        keys(job, ranks).map(read).collect()
    }

    pub fn remove(&mut self, job: Token, ranks: usize) {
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
