//! One rank of the benchmark's job: the calls that it times, and those that keep the ranks in step.

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wiresum_collective::{Config, Group, Op};
use wiresum_netio::RoundTrip;
use wiresum_protocol::timing::SwitchTime;
use wiresum_protocol::wire::status::{PortStatus, Status};

use crate::Error;
use crate::pattern::Value;

/// A rank that waits for a baseline sleeps, since polling would take the baseline's core.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Worker {
    pub(crate) group: Group,
}

/// What a rank has sent so far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    pub(crate) calls: u64,
    pub(crate) packets: u64,
    pub(crate) retransmits: u64,
}

impl Worker {
    pub(crate) fn join(config: &Config) -> Result<Worker, Error> {
        Ok(Worker {
            group: Group::join(config)?,
        })
    }

    pub(crate) fn rank(&self) -> usize {
        self.group.rank()
    }

    pub(crate) fn world_size(&self) -> usize {
        self.group.world_size()
    }

    pub(crate) fn engine(&self) -> &str {
        self.group.engine()
    }

    pub(crate) fn payload_bytes(&self) -> u16 {
        self.group.params().payload
    }

    pub(crate) fn sent(&self) -> Sent {
        let stats = self.group.stats();
        Sent {
            calls: stats.calls,
            packets: stats.packets,
            retransmits: stats.retransmits,
        }
    }

    /// `block`: floats are summed in blocks, and so rounded.
    #[inline]
    pub(crate) fn sum<T: Value>(&mut self, data: &mut [T], block: bool) -> Result<(), Error> {
        Ok(match block {
            true => self.group.block_sum(data),
            false => self.group.allreduce(data, Op::Sum),
        }?)
    }

    pub(crate) fn sum_sleeping(&mut self, words: &mut [i32]) -> Result<(), Error> {
        let mut call = self.group.start_allreduce(words, Op::Sum)?;
        while let Some(open) = self.group.wait_for(call, words, Duration::ZERO)? {
            call = open;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn barrier(&mut self) -> Result<(), Error> {
        Ok(self.group.barrier()?)
    }

    /// Replaces each number with the largest of all ranks'.
    pub(crate) fn max(&mut self, numbers: &mut [u64]) -> Result<(), Error> {
        Ok(self.group.allreduce(numbers, Op::Max)?)
    }

    /// Replaces the numbers with rank 0's.
    pub(crate) fn broadcast(&mut self, numbers: &mut [u64]) -> Result<(), Error> {
        Ok(self.group.broadcast(numbers, 0)?)
    }

    /// Every rank's `mine`, in rank order.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: &T,
    ) -> Result<Vec<T>, Error> {
        let malformed = |error: serde_json::Error| Error::io("read the ranks' JSON")(error.into());
        let mut json = serde_json::to_vec(mine).map_err(malformed)?;
        let mut longest = [json.len() as u64];
        self.max(&mut longest)?;
        json.resize(longest[0] as usize, b' ');
        let mut all = vec![0; json.len() * self.world_size()];
        self.group.allgather(&json, &mut all)?;
        let values = all.chunks(json.len()).map(serde_json::from_slice::<T>);
        values.collect::<Result<_, _>>().map_err(malformed)
    }

    /// See [`Group::time_in_switch`].
    pub(crate) fn time_in_switch(&mut self) -> Result<Option<Duration>, Error> {
        Ok(self.group.time_in_switch()?)
    }

    pub(crate) fn switch_times(
        &mut self,
        calls: Range<u64>,
    ) -> Result<Vec<Option<SwitchTime>>, Error> {
        Ok(self.group.switch_times(calls)?)
    }

    pub(crate) fn time_waits(&mut self, is_one_packet: bool) {
        self.group.time_waits(is_one_packet);
    }

    pub(crate) fn take_wait(&mut self) -> RoundTrip {
        self.group.take_wait()
    }

    pub(crate) fn nic(&self) -> Option<PortStatus> {
        self.group.nic()
    }

    pub(crate) fn switch_status(&mut self) -> Option<Status> {
        self.group.switch_status()
    }
}
