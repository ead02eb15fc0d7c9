//! The collectives.

use std::marker::PhantomData;
use std::net::SocketAddrV4;
use std::sync::Mutex;
use std::time::Duration;

use wiresum_netio::Idler;
use wiresum_protocol::client::{CallId, Membership, Session, Stats};
use wiresum_protocol::encoding::{Call, Collective, Element, Op};
use wiresum_protocol::{JobId, JobKey, Token};
use zerocopy::IntoBytes;

use crate::line::{Line, Refusal};
use crate::{Config, Endpoint, Error, Protocol, Transport, lock};

/// One rank's handle on a job. It leaves the job when dropped.
///
/// Every rank must make the same calls in the same order, with the same types and lengths, and
/// then gets the same bits. If they do not, every rank gets an error. A call waits for as long
/// as the other ranks are alive; the timeout limits only silence.
pub struct Group {
    via: Via,
    config: Config,
    job: JobKey,
    engine: String,
    idler: Idler,
}

enum Via {
    Endpoint(Endpoint),
    Line(Mutex<Box<dyn Line>>),
}

/// A call that has been started. Its result is kept until [`Group::wait`] takes it.
#[derive(Debug)]
#[must_use = "a call's result and its errors come from `Group::wait`"]
pub struct Pending<T> {
    job: JobKey,
    rank: usize,
    id: CallId,
    len: usize,
    element: PhantomData<T>,
}

impl Group {
    /// Joins the job, and waits until all its ranks have.
    pub fn join(config: &Config) -> Result<Group, Error> {
        config.check()?;
        if config.protocol == Protocol::SwitchMl {
            return crate::switchml::join(config);
        }
        Endpoint::open(config)?.join(&config.job, config.rank, config.world_size)
    }

    /// Joins through the line that `open` makes to the switch at the address that it is given.
    pub(crate) fn join_over(
        config: &Config,
        open: impl FnOnce(SocketAddrV4) -> Result<Box<dyn Line>, Refusal>,
    ) -> Result<Group, Error> {
        config.check()?;
        let line = open(config.switch_address()?).map_err(|refusal| match refusal {
            Refusal::Usage(cause) => Error::usage(cause),
            Refusal::Setup(cause) => Error::setup(cause, &config.switch),
        })?;
        let (id, token) = (JobId::default(), Token(line.session()));
        Ok(Group {
            engine: line.engine().to_owned(),
            via: Via::Line(Mutex::new(line)),
            config: config.clone(),
            job: JobKey { id, token },
            idler: Idler::default(),
        })
    }

    pub(crate) fn new(endpoint: Endpoint, config: Config, membership: Membership) -> Group {
        let Membership { job, engine, .. } = membership;
        Group {
            via: Via::Endpoint(endpoint),
            config,
            job,
            engine,
            idler: Idler::default(),
        }
    }

    pub fn rank(&self) -> usize {
        self.config.rank
    }

    pub fn world_size(&self) -> usize {
        self.config.world_size
    }

    /// The name of the switch's engine.
    pub fn engine(&self) -> &str {
        &self.engine
    }

    pub fn transport(&self) -> Transport {
        self.config.transport
    }

    pub fn protocol(&self) -> Protocol {
        self.config.protocol
    }

    pub fn stats(&self) -> Stats {
        match &self.via {
            Via::Endpoint(endpoint) => endpoint.inspect(self.job, Session::stats),
            Via::Line(line) => lock(line).stats(),
        }
    }

    /// Replaces `data` with `op` over all ranks' `data`, element by element.
    ///
    /// Integers wrap. Floats are combined in rank order, and any NaN gives NaN, for
    /// [`Op::Min`] and [`Op::Max`] too. Logical operations give 0 or 1. All but integer sums
    /// take world size times the traffic.
    pub fn allreduce<T: Element>(&mut self, data: &mut [T], op: Op) -> Result<(), Error> {
        let pending = self.start_allreduce(data, op)?;
        self.wait(pending, data)
    }

    /// Sums floats at 4 bytes an element whatever the world size, in two round trips.
    ///
    /// Each block of 256 elements is scaled to integers by its largest magnitude M on any rank.
    /// With N ranks, an element's error is about N² · M / 2³¹ at most, before the sum is rounded
    /// to `T`. A block with a NaN or an infinity is summed exactly.
    pub fn block_sum<T: Element>(&mut self, data: &mut [T]) -> Result<(), Error> {
        let pending = self.start_block_sum(data)?;
        self.wait(pending, data)
    }

    /// Replaces `data` with that of rank `root`.
    pub fn broadcast<T: Element>(&mut self, data: &mut [T], root: usize) -> Result<(), Error> {
        let pending = self.start_broadcast(data, root)?;
        self.wait(pending, data)
    }

    /// Fills `all` with every rank's `mine`, in rank order.
    pub fn allgather<T: Element>(&mut self, mine: &[T], all: &mut [T]) -> Result<(), Error> {
        check_len(mine.len() * self.world_size(), all.len())?;
        let pending = self.start_allgather(mine)?;
        self.wait(pending, all)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&mut self) -> Result<(), Error> {
        let pending = self.start_barrier()?;
        self.wait(pending, &mut [])
    }

    /// Starts [`Group::allreduce`] on a copy of `data`. Any number of calls may be under way.
    pub fn start_allreduce<T: Element>(&mut self, data: &[T], op: Op) -> Result<Pending<T>, Error> {
        self.start(Collective::AllReduce(op), data, data.len())
    }

    /// Starts [`Group::block_sum`] on a copy of `data`.
    pub fn start_block_sum<T: Element>(&mut self, data: &[T]) -> Result<Pending<T>, Error> {
        self.start(Collective::BlockSum, data, data.len())
    }

    /// Starts [`Group::broadcast`] on a copy of `data`.
    pub fn start_broadcast<T: Element>(
        &mut self,
        data: &[T],
        root: usize,
    ) -> Result<Pending<T>, Error> {
        self.start(Collective::Broadcast { root }, data, data.len())
    }

    /// Starts [`Group::allgather`] on a copy of `mine`.
    pub fn start_allgather<T: Element>(&mut self, mine: &[T]) -> Result<Pending<T>, Error> {
        self.start(Collective::AllGather, mine, mine.len() * self.world_size())
    }

    /// Starts [`Group::barrier`]. Its result is empty.
    pub fn start_barrier(&mut self) -> Result<Pending<u8>, Error> {
        self.start(Collective::Barrier, &[], 0)
    }

    /// Makes the next call fail on every rank, as different calls do, unless all have passed the
    /// same `value` here. It sends nothing.
    pub fn assert_same(&mut self, value: u64) -> Result<(), Error> {
        let Via::Endpoint(endpoint) = &self.via else {
            let protocol = self.protocol();
            return Err(Error::usage(format!("{protocol} does not compare calls")));
        };
        endpoint.assert_same(self.job, value);
        Ok(())
    }

    /// Waits for a call, in any order, and writes its result to `out`. On an error `out` is
    /// left as it was, and the result is lost.
    pub fn wait<T: Element>(&mut self, pending: Pending<T>, out: &mut [T]) -> Result<(), Error> {
        self.finish(&pending, out, None).map(drop)
    }

    /// As [`Group::wait`], but gives the call back if it is still under way after `limit`, so
    /// that the caller can look for signals or do other work. It may return a few milliseconds
    /// late, but with a limit of zero it never blocks.
    pub fn wait_for<T: Element>(
        &mut self,
        pending: Pending<T>,
        out: &mut [T],
        limit: Duration,
    ) -> Result<Option<Pending<T>>, Error> {
        let finished = self.finish(&pending, out, Some(limit))?;
        Ok((!finished).then_some(pending))
    }

    fn finish<T: Element>(
        &mut self,
        pending: &Pending<T>,
        out: &mut [T],
        limit: Option<Duration>,
    ) -> Result<bool, Error> {
        if !self.started(pending) {
            return Err(Error::usage("this call was started on another group"));
        }
        check_len(pending.len, out.len())?;
        let (out, idler) = (out.as_mut_bytes(), &mut self.idler);
        match &self.via {
            Via::Endpoint(endpoint) => endpoint
                .wait(self.job, pending.id, out, idler, limit)
                .map_err(|failure| {
                    let of_job = || Error::job(failure, &self.config);
                    endpoint.port_error().unwrap_or_else(of_job)
                }),
            Via::Line(line) => lock(line)
                .wait(pending.id, out, limit)
                .map_err(|cause| Error::setup(cause, &self.config.switch)),
        }
    }

    /// Whether [`Group::wait`] would return at once. It changes only with progress.
    pub fn is_ready<T>(&self, pending: &Pending<T>) -> bool {
        !self.started(pending)
            || match &self.via {
                Via::Endpoint(endpoint) => {
                    endpoint.inspect(self.job, |session| session.is_settled(pending.id))
                }
                Via::Line(line) => lock(line).is_settled(pending.id),
            }
    }

    /// See [`Endpoint::progress`].
    pub fn progress(&mut self) {
        match &self.via {
            Via::Endpoint(endpoint) => endpoint.progress(),
            Via::Line(line) => lock(line).progress(),
        }
    }

    fn started<T>(&self, pending: &Pending<T>) -> bool {
        (pending.job, pending.rank) == (self.job, self.rank())
    }

    fn start<T: Element>(
        &mut self,
        collective: Collective,
        data: &[T],
        len: usize,
    ) -> Result<Pending<T>, Error> {
        let call = Call {
            collective,
            element: T::TYPE,
            len: data.len(),
        };
        call.check(self.world_size()).map_err(Error::usage)?;
        let id = match &self.via {
            Via::Endpoint(endpoint) => endpoint.start(self.job, call, data.as_bytes()),
            Via::Line(line) => lock(line).start(call, data.as_bytes()),
        };
        Ok(Pending {
            job: self.job,
            rank: self.rank(),
            id,
            len,
            element: PhantomData,
        })
    }
}

fn check_len(result: usize, room: usize) -> Result<(), Error> {
    match result == room {
        true => Ok(()),
        false => Err(Error::usage(format!(
            "the result has {result} elements, but its buffer has {room}"
        ))),
    }
}

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Group")
            .field("config", &self.config)
            .finish_non_exhaustive()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Via::Endpoint(endpoint) = &self.via {
            endpoint.leave(self.job);
        }
    }
}
