//! One rank of the benchmark's job: the calls that it times, and those that keep the ranks in step.

mod mpitofino;

use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wiresum_collective::{Config, Group, Op, Protocol};
use wiresum_netio::RoundTrip;
use wiresum_protocol::timing::SwitchTime;
use wiresum_protocol::wire::status::{PortStatus, Status};
use zerocopy::IntoBytes;

use self::mpitofino::MpiTofinoRank;
use crate::Error;
use crate::pattern::Value;

/// A rank that waits for a baseline sleeps, since polling would take the baseline's core.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub(crate) struct Worker {
    pub(crate) rank: usize,
    pub(crate) world_size: usize,
    client: Client,
}

#[expect(clippy::large_enum_variant, reason = "a process has one")]
enum Client {
    Library(Group),
    MpiTofino(MpiTofinoRank),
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
            rank: config.rank,
            world_size: config.world_size,
            client: match config.protocol {
                Protocol::MpiTofino => Client::MpiTofino(MpiTofinoRank::join(config)?),
                _ => Client::Library(Group::join(config)?),
            },
        })
    }

    pub(crate) fn group(&mut self) -> Option<&mut Group> {
        match &mut self.client {
            Client::Library(group) => Some(group),
            Client::MpiTofino(_) => None,
        }
    }

    pub(crate) fn engine(&self) -> &str {
        match &self.client {
            Client::Library(group) => group.engine(),
            Client::MpiTofino(it) => it.client.engine(),
        }
    }

    pub(crate) fn payload_bytes(&self) -> u16 {
        match &self.client {
            Client::Library(group) => group.params().payload,
            Client::MpiTofino(_) => wiresum_protocol::mpitofino::packet::PAYLOAD as u16,
        }
    }

    /// The narrowest window of any rank, where that is fixed. All ranks must call it.
    pub(crate) fn packets_in_flight(&mut self) -> Result<Option<usize>, Error> {
        let Client::MpiTofino(it) = &self.client else {
            return Ok(None);
        };
        let own = it.client.packets_in_flight();
        Ok(self.gather(&own)?.into_iter().min())
    }

    pub(crate) fn sent(&self) -> Sent {
        match &self.client {
            Client::Library(group) => {
                let stats = group.stats();
                Sent {
                    calls: stats.calls,
                    packets: stats.packets,
                    retransmits: stats.retransmits,
                }
            }
            Client::MpiTofino(it) => it.sent,
        }
    }

    /// `block`: floats are summed in blocks, and so rounded. mpitofino takes only `i32`.
    #[inline]
    pub(crate) fn sum<T: Value>(&mut self, data: &mut [T], block: bool) -> Result<(), Error> {
        match &mut self.client {
            Client::Library(group) if block => Ok(group.block_sum(data)?),
            Client::Library(group) => Ok(group.allreduce(data, Op::Sum)?),
            Client::MpiTofino(it) => it.sum(data.as_mut_bytes()),
        }
    }

    pub(crate) fn sum_sleeping(&mut self, words: &mut [i32]) -> Result<(), Error> {
        let group = match &mut self.client {
            Client::Library(group) => group,
            Client::MpiTofino(it) => return Ok(it.client.sum_sleeping(words)?),
        };
        let mut call = group.start_allreduce(words, Op::Sum)?;
        while let Some(open) = group.wait_for(call, words, Duration::ZERO)? {
            call = open;
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn barrier(&mut self) -> Result<(), Error> {
        match self.group() {
            Some(group) => Ok(group.barrier()?),
            None => self.sum(&mut [0], false),
        }
    }

    /// Replaces each number with the largest of all ranks'.
    pub(crate) fn max(&mut self, numbers: &mut [u64]) -> Result<(), Error> {
        if let Some(group) = self.group() {
            return Ok(group.allreduce(numbers, Op::Max)?);
        }
        for theirs in self.allgather(numbers)?.chunks(numbers.len()) {
            (numbers.iter_mut().zip(theirs)).for_each(|(own, &other)| *own = other.max(*own));
        }
        Ok(())
    }

    /// Replaces the numbers with rank 0's.
    pub(crate) fn broadcast(&mut self, numbers: &mut [u64]) -> Result<(), Error> {
        if self.rank != 0 {
            numbers.fill(0);
        }
        self.merge(numbers)
    }

    /// Every rank's `mine`, in rank order.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(
        &mut self,
        mine: &T,
    ) -> Result<Vec<T>, Error> {
        let malformed = |error: serde_json::Error| Error::io("read the ranks' JSON")(error.into());
        let json = serde_json::to_vec(mine).map_err(malformed)?;
        let mut len = [json.len().div_ceil(size_of::<u64>()) as u64];
        self.max(&mut len)?;
        let mut padded = vec![u64::from_ne_bytes([b' '; _]); len[0] as usize];
        padded.as_mut_bytes()[..json.len()].copy_from_slice(&json);
        let all = self.allgather(&padded)?;
        let values = all
            .chunks(padded.len())
            .map(|it| serde_json::from_slice(it.as_bytes()));
        values.collect::<Result<_, _>>().map_err(malformed)
    }

    fn allgather(&mut self, mine: &[u64]) -> Result<Vec<u64>, Error> {
        let mut all = vec![0; mine.len() * self.world_size];
        all[self.rank * mine.len()..][..mine.len()].copy_from_slice(mine);
        self.merge(&mut all).map(|()| all)
    }

    /// For numbers that are zero on all ranks but one. Every switch can add 32-bit words.
    fn merge(&mut self, numbers: &mut [u64]) -> Result<(), Error> {
        let halves: &mut [[i32; 2]] = zerocopy::transmute_mut!(numbers);
        self.sum(halves.as_flattened_mut(), false)
    }

    /// See [`Group::time_in_switch`].
    pub(crate) fn time_in_switch(&mut self) -> Result<Option<Duration>, Error> {
        Ok(self.group().map_or(Ok(None), Group::time_in_switch)?)
    }

    pub(crate) fn switch_times(
        &mut self,
        calls: Range<u64>,
    ) -> Result<Vec<Option<SwitchTime>>, Error> {
        let group = self.group().expect("no other client's switch times calls");
        Ok(group.switch_times(calls)?)
    }

    pub(crate) fn time_waits(&mut self, is_one_packet: bool) {
        match &mut self.client {
            Client::Library(group) => group.time_waits(is_one_packet),
            Client::MpiTofino(it) => it.client.time_waits(is_one_packet),
        }
    }

    pub(crate) fn take_wait(&mut self) -> RoundTrip {
        match &mut self.client {
            Client::Library(group) => group.take_wait(),
            Client::MpiTofino(it) => it.client.take_wait(),
        }
    }

    pub(crate) fn nic(&mut self) -> Option<PortStatus> {
        self.group()?.nic()
    }

    pub(crate) fn switch_status(&mut self) -> Option<Status> {
        match &mut self.client {
            Client::Library(group) => group.switch_status(),
            Client::MpiTofino(it) => it.switch_status(),
        }
    }
}
