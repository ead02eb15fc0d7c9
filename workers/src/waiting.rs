//! Measures the time that a rank spends on its sums.

use std::time::{Duration, Instant};

use crate::{Error, Exchange};

/// An exchange that adds up the time spent inside it: sending, and waiting for the result.
pub(crate) struct Timed<'a, E> {
    inner: &'a mut E,
    spent: Duration,
}

impl<'a, E: Exchange> Timed<'a, E> {
    pub(crate) fn new(inner: &'a mut E) -> Self {
        Self {
            inner,
            spent: Duration::ZERO,
        }
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.spent.as_secs_f64()
    }

    fn time<T>(&mut self, call: impl FnOnce(&mut E) -> T) -> T {
        // A lone rank waits for nobody, and its sums cost less than reading the clock.
        let began = (self.inner.world_size() > 1).then(Instant::now);
        let result = call(self.inner);
        self.spent += began.map_or(Duration::ZERO, |began| began.elapsed());
        result
    }
}

impl<E: Exchange> Exchange for Timed<'_, E> {
    type Ticket = E::Ticket;

    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn world_size(&self) -> usize {
        self.inner.world_size()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<E::Ticket, Error> {
        self.time(|inner| inner.start_sum(words))
    }

    fn wait_sum(&mut self, ticket: E::Ticket, sum: &mut [i32]) -> Result<(), Error> {
        self.time(|inner| inner.wait_sum(ticket, sum))
    }
}
