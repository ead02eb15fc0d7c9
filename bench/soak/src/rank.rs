//! The process of one rank, which makes checked calls and says how far it has come.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wiresum_collective::{Config, Group, Op};

use crate::Error;
use crate::calls::CallGenerator;
use crate::checked::CallError;
use crate::child::send;
use crate::memory::Footprint;

const REPORT_EVERY: Duration = Duration::from_millis(50);
/// The ranks agree on whether to stop once in this many batches.
const BATCHES: u32 = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RankConfig {
    pub switch: String,
    pub rank: usize,
    pub ranks: usize,
    pub transport: String,
    pub timeout: Duration,
    pub seed: u64,
    /// With none, it goes on until it fails or is killed.
    pub time: Option<Duration>,
    /// It warms up before its time starts, for the sake of its memory's samples.
    pub warms_up: bool,
}

/// It is taken when no call is under way, so all that it counts has been checked.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct RankStats {
    pub calls: u64,
    pub sums: u64,
    pub retransmits: u64,
    pub damaged: u64,
    pub footprint: Footprint,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RankEvent {
    Progress(RankStats),
    Finished,
    Wrong(String),
    Failed {
        why: String,
        failed_rank: Option<usize>,
    },
}

pub(crate) fn serve(config: &RankConfig) -> Result<(), Error> {
    // Every job has one name, as when a user starts a job again.
    let mut group_config = Config::new(&config.switch, "soak", config.rank, config.ranks);
    group_config.timeout = config.timeout;
    group_config.transport = config.transport.parse().expect("the soak named it");
    let outcome = Group::join(&group_config).map_err(CallError::Failed);
    send(&match outcome.and_then(|group| work(group, config)) {
        Ok(()) => RankEvent::Finished,
        Err(CallError::Wrong(what)) => RankEvent::Wrong(what),
        Err(CallError::Failed(error)) => RankEvent::Failed {
            why: error.to_string(),
            failed_rank: error.rank(),
        },
        Err(CallError::Own(error)) => return Err(error),
    })
}

fn work(mut group: Group, config: &RankConfig) -> Result<(), CallError> {
    let mut calls = CallGenerator::new(config.seed);
    if config.warms_up {
        calls.warm_up(&mut group)?;
    }
    let (start, mut next_report) = (Instant::now(), Duration::ZERO);
    loop {
        let time_is_up = config.time.is_some_and(|time| start.elapsed() >= time);
        (0..BATCHES).try_for_each(|_| calls.make_batch(&mut group))?;
        let is_over = is_any(&mut group, time_is_up)?;
        if is_over || start.elapsed() >= next_report {
            next_report = start.elapsed() + REPORT_EVERY;
            let stats = group.stats();
            send(&RankEvent::Progress(RankStats {
                calls: stats.calls,
                sums: stats.packets,
                retransmits: stats.retransmits,
                damaged: stats.damaged,
                footprint: Footprint::of_this_process()?,
            }))?;
        }
        if is_over {
            return Ok(());
        }
    }
}

/// Whether any rank votes yes. A second word mirrors the first, so that this sum is checked too.
fn is_any(group: &mut Group, vote: bool) -> Result<bool, CallError> {
    let mut votes = [u32::from(vote), u32::from(!vote)];
    group.allreduce(&mut votes, Op::Sum)?;
    let [yes, no] = votes.map(u64::from);
    match yes + no == group.world_size() as u64 {
        true => Ok(yes > 0),
        false => Err(CallError::Wrong(format!(
            "{yes} and {no} for a count of the ranks"
        ))),
    }
}
