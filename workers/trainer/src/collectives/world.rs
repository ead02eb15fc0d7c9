//! All ranks of a job, and the collective operations over them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use crate::{Communicator, Error};

/// The most values, of all ranks together, that [`World::allreduce_f64`] gathers at a time.
const MAX_GATHERED: usize = 1 << 18;
/// The most words that [`World::allreduce_chunked`] sends at a time.
pub(crate) const CHUNK_WORDS: usize = 1 << 16;

/// The sums in flight, oldest first.
trait Queue {
    fn start(&self, words: &[i32]) -> Result<(), Error>;
    fn wait(&self, sum: &mut [i32]) -> Result<(), Error>;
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
            let mut senders = [i32::from(chunk.iter().any(|&word| word != 0))];
            self.allreduce(&mut senders)?;
            if senders != [0] {
                self.allreduce(chunk)?;
            }
        }
        Ok(())
    }

    /// Replaces each value by its sum over the ranks, taken in rank order so that all get the same.
    pub(crate) fn allreduce_f64(&self, values: &mut [f64]) -> Result<(), Error> {
        for chunk in values.chunks_mut((MAX_GATHERED / self.size).max(1)) {
            let bits: Vec<_> = chunk.iter().map(|value| value.to_bits()).collect();
            let all = self.allgather(&bits)?;
            for (index, value) in chunk.iter_mut().enumerate() {
                let terms = all[index..].iter().step_by(bits.len());
                *value = terms.map(|&bits| f64::from_bits(bits)).sum();
            }
        }
        Ok(())
    }

    /// Replaces the words by those of rank `root`.
    pub(crate) fn broadcast(&self, root: usize, words: &mut [i32]) -> Result<(), Error> {
        if self.rank != root {
            words.fill(0);
        }
        self.allreduce_chunked(words)
    }

    /// The bytes of rank `root`, whose length the others need not know.
    pub(crate) fn broadcast_bytes(&self, root: usize, mine: &[u8]) -> Result<Vec<u8>, Error> {
        let length = self.allgather(&[mine.len() as u64])?[root] as usize;
        let mut words = vec![0; length.div_ceil(4)];
        if self.rank == root {
            words.as_mut_bytes()[..length].copy_from_slice(mine);
        }
        self.allreduce_chunked(&mut words)?;
        Ok(words.as_bytes()[..length].to_vec())
    }

    /// Every rank's words, in rank order. Each rank fills its own lanes of a sum.
    pub(crate) fn allgather(&self, mine: &[u64]) -> Result<Vec<u64>, Error> {
        let mut lanes = vec![[0_i32; 2]; mine.len() * self.size];
        for (lane, &word) in lanes[mine.len() * self.rank..].iter_mut().zip(mine) {
            *lane = [word as i32, (word >> 32) as i32];
        }
        self.allreduce(lanes.as_flattened_mut())?;
        let word = |&[low, high]: &[i32; 2]| u64::from(low as u32) | u64::from(high as u32) << 32;
        Ok(lanes.iter().map(word).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LocalCommunicator, LocalTicket};

    /// The first of 4,096 ranks, whose peers send zeros.
    struct LargeJob(LocalCommunicator);

    impl Communicator for LargeJob {
        type Ticket = LocalTicket;

        fn rank(&self) -> usize {
            0
        }

        fn world_size(&self) -> usize {
            4096
        }

        fn start_sum(&mut self, words: &[i32]) -> Result<LocalTicket, Error> {
            assert!(size_of_val(words) <= 4 << 20, "{} words", words.len());
            self.0.start_sum(words)
        }

        fn wait_sum(&mut self, ticket: LocalTicket, sum: &mut [i32]) -> Result<(), Error> {
            self.0.wait_sum(ticket, sum)
        }
    }

    #[test]
    fn an_exact_sum_over_many_ranks_takes_little_memory() {
        let values: Vec<f64> = (0..1000).map(f64::from).collect();
        let mut sums = values.clone();
        World::with(&mut LargeJob(LocalCommunicator::new()), |world| {
            world.allreduce_f64(&mut sums)
        })
        .unwrap();
        assert_eq!(sums, values);
    }
}
