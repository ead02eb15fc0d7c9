//! All ranks of a job, and the collective operations over them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Collective, Communicator, Error};

/// The library copies what it sends, so [`World::allreduce_f64`] gives it this many at a time.
const CHUNK_DOUBLES: usize = 1 << 18;
/// The most words that [`World::allreduce_chunked`] sends at a time.
pub(crate) const CHUNK_WORDS: usize = 1 << 16;
/// An allgather pads every part to the longest. That may add one value for this many.
const VALUES_PER_PADDING: usize = 8;

/// The sums in flight, oldest first.
trait Queue {
    fn start(&self, words: &[i32]) -> Result<(), Error>;
    fn wait(&self, sum: &mut [i32]) -> Result<(), Error>;
    fn run(&self, collective: Collective<'_>) -> Result<(), Error>;
}

struct InFlight<'a, C: Communicator>(RefCell<(&'a mut C, VecDeque<C::Ticket>)>);

impl<C: Communicator> Queue for InFlight<'_, C> {
    fn start(&self, words: &[i32]) -> Result<(), Error> {
        let (communicator, tickets) = &mut *self.0.borrow_mut();
        tickets.push_back(communicator.start_sum(words)?);
        Ok(())
    }

    fn wait(&self, sum: &mut [i32]) -> Result<(), Error> {
        let (communicator, tickets) = &mut *self.0.borrow_mut();
        communicator.wait_sum(tickets.pop_front().expect("a sum is in flight"), sum)
    }

    fn run(&self, collective: Collective<'_>) -> Result<(), Error> {
        let (communicator, tickets) = &mut *self.0.borrow_mut();
        debug_assert!(tickets.is_empty());
        communicator.run(collective)
    }
}

/// All ranks of a job. It hides the type of the caller's [`Communicator`], so that the trainer is
/// compiled once, and not again by each crate that trains.
pub(crate) struct World<'a> {
    pub rank: usize,
    pub size: usize,
    queue: &'a dyn Queue,
    waited: Cell<Duration>,
}

impl World<'_> {
    pub(crate) fn with<T>(
        communicator: &mut impl Communicator,
        work: impl FnOnce(&World) -> T,
    ) -> T {
        work(&World {
            rank: communicator.rank(),
            size: communicator.world_size(),
            queue: &InFlight(RefCell::new((communicator, VecDeque::new()))),
            waited: Cell::default(),
        })
    }

    /// The seconds spent sending sums and waiting for them, since the last call.
    pub(crate) fn take_seconds(&self) -> f64 {
        self.waited.take().as_secs_f64()
    }

    fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        // A lone rank waits for nobody, and its sums cost less than reading the clock.
        let began = (self.size > 1).then(Instant::now);
        let result = call();
        self.waited
            .update(|sum| sum + began.map_or(Duration::ZERO, |began| began.elapsed()));
        result
    }

    pub(crate) fn start_sum(&self, words: &[i32]) -> Result<(), Error> {
        self.time(|| self.queue.start(words))
    }

    /// Waits for the oldest sum in flight.
    pub(crate) fn wait_sum(&self, sum: &mut [i32]) -> Result<(), Error> {
        self.time(|| self.queue.wait(sum))
    }

    /// Replaces each word by its sum over the ranks. Here and below, nothing may be in flight.
    pub(crate) fn allreduce(&self, words: &mut [i32]) -> Result<(), Error> {
        self.start_sum(words)?;
        self.wait_sum(words)
    }

    /// The same for any length, in little memory. Chunks that are zero on all ranks do not travel.
    pub(crate) fn allreduce_chunked(&self, words: &mut [i32]) -> Result<(), Error> {
        for chunk in words.chunks_mut(CHUNK_WORDS) {
            if self.any(!is_zero(chunk))? {
                self.allreduce(chunk)?;
            }
        }
        Ok(())
    }

    /// Replaces rank 0's words by their sums. They travel only if another rank has more than zeros.
    pub(crate) fn reduce(&self, words: &mut [i32]) -> Result<(), Error> {
        match self.any(self.rank != 0 && !is_zero(words))? {
            true => self.run(Collective::Reduce(words)),
            false => Ok(()),
        }
    }

    /// Whether it holds on some rank.
    pub(crate) fn any(&self, holds: bool) -> Result<bool, Error> {
        let mut ranks = [holds.into()];
        self.allreduce(&mut ranks)?;
        Ok(ranks != [0])
    }

    /// Replaces each value by its sum over the ranks, taken in rank order so that all get the same.
    pub(crate) fn allreduce_f64(&self, values: &mut [f64]) -> Result<(), Error> {
        (values.chunks_mut(CHUNK_DOUBLES)).try_for_each(|chunk| self.run(Collective::Sum(chunk)))
    }

    /// Replaces the value by that of rank `root`.
    pub(crate) fn broadcast<T: FromBytes + IntoBytes + ?Sized>(
        &self,
        root: usize,
        value: &mut T,
    ) -> Result<(), Error> {
        self.run(Collective::Broadcast(value.as_mut_bytes(), root))
    }

    /// The same for any length, in little memory. Chunks of zeros do not travel.
    pub(crate) fn broadcast_chunked(&self, root: usize, words: &mut [i32]) -> Result<(), Error> {
        for chunk in words.chunks_mut(CHUNK_WORDS) {
            match self.any(self.rank == root && !is_zero(chunk))? {
                true => self.broadcast(root, chunk)?,
                false => chunk.fill(0),
            }
        }
        Ok(())
    }

    /// The bytes of rank `root`, whose length the others need not know.
    pub(crate) fn broadcast_bytes(&self, root: usize, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let mut length = mine.len() as u64;
        self.broadcast(root, &mut length)?;
        let mut bytes = mine.to_vec();
        bytes.resize(length as usize, 0);
        self.broadcast(root, &mut *bytes)?;
        Ok(bytes)
    }

    /// Every rank's values, in rank order.
    pub(crate) fn allgather<T: Copy + FromBytes + IntoBytes + Immutable>(
        &self,
        mine: &[T],
    ) -> Result<Vec<T>, Error> {
        let mut all = vec![T::new_zeroed(); mine.len() * self.size];
        self.run(Collective::AllGather(mine.as_bytes(), all.as_mut_bytes()))?;
        Ok(all)
    }

    /// Fills in the other ranks' parts of `values`, which are zeros here. The parts lie in rank
    /// order, and have these `lengths`.
    pub(crate) fn allgather_parts(
        &self,
        lengths: &[usize],
        values: &mut [f64],
    ) -> Result<(), Error> {
        let longest = lengths.iter().copied().fold(1, usize::max);
        if longest * self.size > values.len() + values.len() / VALUES_PER_PADDING {
            // Each word is some rank's bits plus the others' zeros, so it arrives unchanged.
            let words = <[i32]>::mut_from_bytes(values.as_mut_bytes());
            return self.allreduce_chunked(words.expect("a double is two words"));
        }
        let start = lengths[..self.rank].iter().sum();
        let mut mine = values[start..][..lengths[self.rank]].to_vec();
        mine.resize(longest, 0.0);
        let mut start = 0;
        for (part, &length) in self.allgather(&mine)?.chunks(longest).zip(lengths) {
            values[start..][..length].copy_from_slice(&part[..length]);
            start += length;
        }
        Ok(())
    }

    fn run(&self, collective: Collective<'_>) -> Result<(), Error> {
        self.time(|| self.queue.run(collective))
    }
}

fn is_zero(words: &[i32]) -> bool {
    words.iter().all(|&word| word == 0)
}
