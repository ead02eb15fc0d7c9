//! The process of one rank, which makes checked calls and says how far it has come.

use std::time::{Duration, Instant};
use std::{io, process, thread};

use serde::{Deserialize, Serialize};
use wiresum_collective::{Config, Group, Op, Transport};

use crate::Error;
use crate::calls::{Calls, Stop};
use crate::memory::Footprint;
use crate::part::tell;

const REPORT_EVERY: Duration = Duration::from_millis(50);
/// The ranks agree on whether to stop once in this many batches.
const BATCHES: u32 = 4;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub switch: String,
    pub rank: usize,
    pub ranks: usize,
    pub afxdp: bool,
    pub timeout: Duration,
    pub seed: u64,
    /// With none, it goes on until it fails or is killed.
    pub time: Option<Duration>,
    /// It warms up before its time starts, for the sake of its memory's samples.
    pub warms_up: bool,
}

/// It is taken when no call is under way, so all that it counts has been checked.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub calls: u64,
    pub sums: u64,
    pub retransmits: u64,
    pub footprint: Footprint,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    Progress(Progress),
    Finished,
    Wrong(String),
    Failed { why: String, culprit: Option<usize> },
}

pub(crate) fn serve(order: &Order) -> Result<(), Error> {
    let exit_with_soak = || {
        io::stdin().lines().map_while(Result::ok).for_each(drop);
        process::exit(1)
    };
    let watcher = thread::Builder::new().spawn::<_, ()>(exit_with_soak);
    watcher.map_err(Error::io("start a thread"))?;
    // Every job has one name, as when a user starts a job again.
    let mut config = Config::new(&order.switch, "soak", order.rank, order.ranks);
    config.timeout = order.timeout;
    if order.afxdp {
        config.transport = Transport::AfXdp;
    }
    let stop = match Group::join(&config) {
        Ok(group) => work(group, order)?,
        Err(error) => Some(Stop::Failed(error)),
    };
    tell(&match stop {
        None => News::Finished,
        Some(Stop::Wrong(what)) => News::Wrong(what),
        Some(Stop::Failed(error)) => News::Failed {
            why: error.to_string(),
            culprit: error.rank(),
        },
    })
}

fn work(mut group: Group, order: &Order) -> Result<Option<Stop>, Error> {
    let mut calls = Calls::new(order.seed);
    if order.warms_up
        && let Err(stop) = calls.warm_up(&mut group)
    {
        return Ok(Some(stop));
    }
    let (start, mut next_report) = (Instant::now(), Duration::ZERO);
    loop {
        let is_tired = order.time.is_some_and(|time| start.elapsed() >= time);
        let made = (0..BATCHES).try_for_each(|_| calls.make_batch(&mut group));
        let is_over = match made.and_then(|()| is_any(&mut group, is_tired)) {
            Ok(is_over) => is_over,
            Err(stop) => return Ok(Some(stop)),
        };
        if is_over || start.elapsed() >= next_report {
            next_report = start.elapsed() + REPORT_EVERY;
            let stats = group.stats();
            tell(&News::Progress(Progress {
                calls: stats.calls,
                sums: stats.packets,
                retransmits: stats.retransmits,
                footprint: Footprint::of_this_process()?,
            }))?;
        }
        if is_over {
            return Ok(None);
        }
    }
}

/// Whether any rank votes yes. A second word mirrors the first, so that this sum is checked too.
fn is_any(group: &mut Group, vote: bool) -> Result<bool, Stop> {
    let mut votes = [u32::from(vote), u32::from(!vote)];
    group.allreduce(&mut votes, Op::Sum)?;
    let [yes, no] = votes.map(u64::from);
    match yes + no == group.world_size() as u64 {
        true => Ok(yes > 0),
        false => Err(Stop::Wrong(format!(
            "{yes} and {no} for a count of the ranks"
        ))),
    }
}
