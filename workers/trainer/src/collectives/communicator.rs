//! All that the trainer asks of the network: start a sum, and wait for it.

use wiresum_collective::{Group, Op, Pending};

use crate::Error;

/// Adds vectors of 32-bit words over the ranks of a job, wrapping on overflow.
///
/// Every rank starts the same sums in the same order, and waits for them in that order.
/// Many may be in flight.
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
        self.start_allreduce(words, Op::Sum)
            .map_err(|error| Error::Communicator(error.into()))
    }

    fn wait_sum(&mut self, ticket: Pending<i32>, sum: &mut [i32]) -> Result<(), Error> {
        self.wait(ticket, sum)
            .map_err(|error| Error::Communicator(error.into()))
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
}
