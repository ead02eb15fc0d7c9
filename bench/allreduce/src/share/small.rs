//! A job of small, checked sums, whose latency shows what the other flows cost it.

use std::thread;
use std::time::{Duration, Instant};

use wiresum_collective::{Config, Group, Op};
use wiresum_lab::Host;

use crate::{Error, pattern};

pub(super) const VECTOR_BYTES: usize = 32;

/// Between calls, so that the job is no load itself.
const PAUSE: Duration = Duration::from_millis(10);
/// How long one rank is waited for before the next, which may have a packet to send again.
const TURN: Duration = Duration::from_millis(1);

/// One thread drives all its ranks. With a thread each, a call's time would hold the differences
/// in when they woke.
pub(super) struct SmallJob {
    groups: Vec<Group>,
    call: u32,
}

impl SmallJob {
    /// `config` gives each rank's.
    pub fn join(hosts: &[Host], config: impl Fn(usize) -> Config) -> Result<SmallJob, Error> {
        let groups = thread::scope(|scope| {
            let joins = Vec::from_iter(hosts.iter().enumerate().map(|(rank, host)| {
                let config = config(rank);
                scope.spawn(move || {
                    host.enter()?;
                    Ok(Group::join(&config)?)
                })
            }));
            let joined = joins.into_iter().map(|join| join.join());
            joined
                .map(|group| group.expect("joining does not panic"))
                .collect::<Result<_, Error>>()
        })?;
        Ok(SmallJob { groups, call: 0 })
    }

    /// The times of one call or more, in rising order.
    pub fn measure(&mut self, goes_on: impl Fn() -> bool) -> Result<Vec<Duration>, Error> {
        let mut times = vec![self.timed_call()?];
        while goes_on() {
            thread::sleep(PAUSE);
            times.push(self.timed_call()?);
        }
        times.sort();
        Ok(times)
    }

    /// From the first rank's start until all have the sum.
    fn timed_call(&mut self) -> Result<Duration, Error> {
        self.call += 1;
        let ranks = self.groups.len();
        let mut vectors = vec![[0; VECTOR_BYTES / size_of::<i32>()]; ranks];
        for (rank, data) in vectors.iter_mut().enumerate() {
            pattern::fill::<i32>(data, self.call, rank);
        }
        let (mut calls, start) = (Vec::with_capacity(ranks), Instant::now());
        for (group, data) in self.groups.iter_mut().zip(&vectors) {
            calls.push(Some(group.start_allreduce(data, Op::Sum)?));
        }
        while calls.iter().any(Option::is_some) {
            for (rank, call) in calls.iter_mut().enumerate() {
                if let Some(open) = call.take() {
                    *call = self.groups[rank].wait_for(open, &mut vectors[rank], TURN)?;
                }
            }
        }
        let took = start.elapsed();
        for data in &vectors {
            pattern::check(data, self.call, ranks)?;
        }
        Ok(took)
    }
}
