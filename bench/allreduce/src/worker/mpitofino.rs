//! mpitofino's client, with what the benchmark wants to know of it.

use std::time::Duration;

use wiresum_bench_mpitofino::Client;
use wiresum_collective::Config;
use wiresum_netio::status;
use wiresum_protocol::mpitofino::packet::PAYLOAD;
use wiresum_protocol::wire::status::Status;
use zerocopy::FromBytes;

use super::Sent;
use crate::Error;

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct MpiTofinoRank {
    pub(super) client: Client,
    pub(super) sent: Sent,
}

impl MpiTofinoRank {
    pub(super) fn join(config: &Config) -> Result<MpiTofinoRank, Error> {
        Ok(MpiTofinoRank {
            client: Client::join(config)?,
            sent: Sent::default(),
        })
    }

    /// Of `i32` in memory order.
    #[inline]
    pub(super) fn sum(&mut self, words: &mut [u8]) -> Result<(), Error> {
        self.sent.calls += 1;
        self.sent.packets += words.len().div_ceil(PAYLOAD) as u64;
        let words = <[i32]>::mut_from_bytes(words).expect("other types are refused");
        Ok(self.client.sum(words)?)
    }

    pub(super) fn switch_status(&self) -> Option<Status> {
        let address = self.client.status_address()?.to_string();
        status::Client::new(&address, None, STATUS_TIMEOUT)
            .ok()?
            .read()
            .ok()
    }
}
