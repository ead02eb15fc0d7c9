//! How the ranks of a job keep in step outside the measurements, and fail together.

use std::net::TcpListener;
use std::time::Duration;

use wiresum_collective::{Config, RankError, first_error};

use crate::Error;
use crate::locality::Locality;
use crate::worker::Worker;

/// While a baseline runs, the ranks ask this often whether it has failed on any.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Whether a task is done.
pub(crate) type IsDone = Result<bool, Error>;

pub(crate) struct Communicator {
    pub(crate) worker: Worker,
    check_interval: Duration,
}

impl Communicator {
    pub(crate) fn join(config: &Config) -> Result<Communicator, Error> {
        Ok(Communicator {
            worker: Worker::join(config)?,
            // SwitchML's timeout limits the wait for any one sum.
            check_interval: CHECK_INTERVAL.min(config.timeout / 4),
        })
    }

    /// Fails on all ranks if `mine` has on any, with the lowest one's reason.
    pub(crate) fn agree<T>(&mut self, mine: Result<T, Error>) -> Result<T, Error> {
        let own = mine.as_ref().err().map(|error| RankError {
            rank: self.worker.rank,
            is_usage: error.is_usage(),
            message: error.to_string(),
        });
        let ranks = self.worker.world_size;
        let first = first_error(own, ranks, |words| self.worker.sum(words, false))?;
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
            self.worker.sum_sleeping(&mut counts)?;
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
        Ok(self.worker.gather(&free.to_string())?.swap_remove(0))
    }
}
