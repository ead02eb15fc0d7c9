//! All that the trainer asks of the network.

use wiresum_collective::{Element, Group, Op, Pending};

use crate::Error;

/// The ranks of a job, which all make the same calls in the same order.
///
/// Sums of 32-bit words wrap on overflow. Many may be in flight, and are waited for in order.
pub trait Communicator {
    /// Stands for a sum in flight.
    type Ticket;

    /// This rank, from 0.
    fn rank(&self) -> usize;

    /// The number of ranks.
    fn world_size(&self) -> usize;

    /// Sends this rank's share of a sum, without waiting for the others.
    fn start_sum(&mut self, words: &[i32]) -> Result<Self::Ticket, Error>;

    /// Waits for a sum and writes it to `sum`, which is as long as the words that were sent.
    fn wait_sum(&mut self, ticket: Self::Ticket, sum: &mut [i32]) -> Result<(), Error>;

    /// Makes a call and waits for it, while no sum is in flight.
    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error>;
}

/// A call that blocks, with its buffers.
#[derive(Debug)]
pub enum Collective<'a> {
    /// Replaces each value by its sum over the ranks, taken in rank order.
    Sum(&'a mut [f64]),
    /// Replaces rank 0's words by their sums over the ranks. The others keep theirs.
    Reduce(&'a mut [i32]),
    /// Replaces the bytes by those of this rank.
    Broadcast(&'a mut [u8], usize),
    /// Fills the second buffer with every rank's first, in rank order.
    AllGather(&'a [u8], &'a mut [u8]),
}

/// A [`Group`] with a way to wait for its calls, such as one that heeds signals.
pub trait GroupWaiter {
    /// The group.
    fn group(&mut self) -> &mut Group;

    /// Does what [`Group::wait`] does.
    fn finish<T: Element>(&mut self, call: Pending<T>, out: &mut [T]) -> Result<(), Error>;
}

impl Collective<'_> {
    /// Carries it out through a switch.
    pub fn run_on(self, waiter: &mut impl GroupWaiter) -> Result<(), Error> {
        let group = waiter.group();
        match self {
            Collective::Sum(values) => {
                let call = group.start_allreduce(values, Op::Sum).map_err(failed)?;
                waiter.finish(call, values)
            }
            Collective::Reduce(words) => {
                let call = group.start_reduce(words, Op::Sum, 0).map_err(failed)?;
                let result = if group.rank() == 0 { words } else { &mut [] };
                waiter.finish(call, result)
            }
            Collective::Broadcast(bytes, root) => {
                let call = group.start_broadcast(bytes, root).map_err(failed)?;
                waiter.finish(call, bytes)
            }
            Collective::AllGather(mine, all) => {
                let call = group.start_allgather(mine).map_err(failed)?;
                waiter.finish(call, all)
            }
        }
    }
}

fn failed(error: wiresum_collective::Error) -> Error {
    Error::Communicator(error.into())
}

impl GroupWaiter for Group {
    fn group(&mut self) -> &mut Group {
        self
    }

    fn finish<T: Element>(&mut self, call: Pending<T>, out: &mut [T]) -> Result<(), Error> {
        self.wait(call, out).map_err(failed)
    }
}

impl Communicator for Group {
    type Ticket = Pending<i32>;

    fn rank(&self) -> usize {
        Group::rank(self)
    }

    fn world_size(&self) -> usize {
        Group::world_size(self)
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<Pending<i32>, Error> {
        self.start_allreduce(words, Op::Sum).map_err(failed)
    }

    fn wait_sum(&mut self, ticket: Pending<i32>, sum: &mut [i32]) -> Result<(), Error> {
        self.wait(ticket, sum).map_err(failed)
    }

    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
        collective.run_on(self)
    }
}

/// The communicator of a job with one rank, which needs no switch.
#[derive(Debug, Default)]
pub struct LocalCommunicator {
    spare: Vec<Vec<i32>>,
}

impl LocalCommunicator {
    /// A communicator with nothing in flight.
    pub fn new() -> Self {
        Self::default()
    }
}

/// A sum in flight on a [`LocalCommunicator`].
#[derive(Debug)]
pub struct LocalTicket(Vec<i32>);

impl Communicator for LocalCommunicator {
    type Ticket = LocalTicket;

    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        1
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<LocalTicket, Error> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(words);
        Ok(LocalTicket(buffer))
    }

    fn wait_sum(&mut self, ticket: LocalTicket, sum: &mut [i32]) -> Result<(), Error> {
        sum.copy_from_slice(&ticket.0);
        self.spare.push(ticket.0);
        Ok(())
    }

    fn run(&mut self, collective: Collective<'_>) -> Result<(), Error> {
        if let Collective::AllGather(mine, all) = collective {
            all.copy_from_slice(mine);
        }
        Ok(())
    }
}
