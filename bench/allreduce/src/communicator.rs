//! How the ranks of a job keep in step outside the measurements, and fail together.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wiresum_collective::{Config, Group, Op, RankError, first_error};

use crate::Error;
use crate::locality::Locality;

/// While a baseline runs, the ranks ask this often whether it has failed on any.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// They sleep while they wait for the answer, since polling would take the baseline's core.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Whether a task is done.
pub(crate) type IsDone = Result<bool, Error>;

pub(crate) struct Communicator {
    pub(crate) group: Group,
    check_interval: Duration,
}

impl Communicator {
    pub(crate) fn join(config: &Config) -> Result<Communicator, Error> {
        Ok(Communicator {
            group: Group::join(config)?,
            // SwitchML's timeout limits the wait for any one sum.
            check_interval: CHECK_INTERVAL.min(config.timeout / 4),
        })
    }

    /// Every rank's `mine`, in rank order.
    pub(crate) fn gather<T>(&mut self, mine: &T) -> Result<Vec<T>, Error>
    where
        T: Serialize + DeserializeOwned,
    {
        let malformed = |error: serde_json::Error| Error::io("read the ranks' JSON")(error.into());
        let mut json = serde_json::to_vec(mine).map_err(malformed)?;
        let mut longest = [json.len() as u64];
        self.group.allreduce(&mut longest, Op::Max)?;
        json.resize(longest[0] as usize, b' ');
        let mut all = vec![0; json.len() * self.group.world_size()];
        self.group.allgather(&json, &mut all)?;
        let values = all.chunks(json.len()).map(serde_json::from_slice::<T>);
        values.collect::<Result<_, _>>().map_err(malformed)
    }

    /// Fails on all ranks if `mine` has on any, with the lowest one's reason.
    pub(crate) fn agree<T>(&mut self, mine: Result<T, Error>) -> Result<T, Error> {
        let own = mine.as_ref().err().map(|error| RankError {
            rank: self.group.rank(),
            is_usage: error.is_usage(),
            message: error.to_string(),
        });
        let ranks = self.group.world_size();
        let first = first_error(own, ranks, |words| self.group.allreduce(words, Op::Sum))?;
        first.map_or(mine, |error| Err(Error::Rank(error)))
    }

    /// Calls `step`, which blocks for at most the time that it is given, until it is done on all
    /// ranks or has failed on one.
    pub(crate) fn wait_for_all(
        &mut self,
        mut step: impl FnMut(Duration) -> IsDone,
    ) -> Result<(), Error> {
        let mut mine = Ok(false);
        loop {
            if matches!(mine, Ok(false)) {
                mine = step(self.check_interval);
            }
            let mut counts = [matches!(mine, Ok(false)), mine.is_err()].map(i32::from);
            let mut call = self.group.start_allreduce(&counts, Op::Sum)?;
            while let Some(open) = self.group.wait_for(call, &mut counts, Duration::ZERO)? {
                call = open;
                thread::sleep(POLL_INTERVAL);
            }
            match counts {
                [0, 0] => return Ok(()),
                [_, 0] => {}
                _ => return self.agree(mine).map(drop),
            }
        }
    }

    /// `HOST:PORT` at which rank 0's baseline can listen for the others. The port is free now.
    pub(crate) fn rendezvous_address(&mut self, locality: &Locality) -> Result<String, Error> {
        let free = TcpListener::bind((locality.address, 0)).and_then(|socket| socket.local_addr());
        let free = self.agree(free.map_err(Error::io("find a free TCP port")))?;
        Ok(self.gather(&free.to_string())?.swap_remove(0))
    }
}
