//! The solver's one kind of exchange: it hides the caller's type, and times the sums.
//!
//! With that type hidden, the solver is compiled once, and not again by each crate that trains.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::{Error, Exchange};

/// An exchange whose tickets are numbers.
pub(crate) struct Numbered<'a, E: Exchange> {
    inner: &'a mut E,
    in_flight: VecDeque<(u64, E::Ticket)>,
    started: u64,
}

impl<'a, E: Exchange> Numbered<'a, E> {
    pub(crate) fn new(inner: &'a mut E) -> Self {
        Self {
            inner,
            in_flight: VecDeque::new(),
            started: 0,
        }
    }
}

impl<E: Exchange> Exchange for Numbered<'_, E> {
    type Ticket = u64;

    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn world_size(&self) -> usize {
        self.inner.world_size()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<u64, Error> {
        let ticket = self.inner.start_sum(words)?;
        self.started += 1;
        self.in_flight.push_back((self.started, ticket));
        Ok(self.started)
    }

    fn wait_sum(&mut self, number: u64, sum: &mut [i32]) -> Result<(), Error> {
        let place = self.in_flight.iter().position(|flight| flight.0 == number);
        let flight = place.and_then(|place| self.in_flight.remove(place));
        let (_, ticket) = flight.expect("a sum is waited for once");
        self.inner.wait_sum(ticket, sum)
    }
}

/// An exchange that adds up the time spent inside it: sending, and waiting for the result.
pub(crate) struct Timed<'a> {
    inner: &'a mut dyn Exchange<Ticket = u64>,
    spent: Duration,
}

impl<'a> Timed<'a> {
    pub(crate) fn new(inner: &'a mut dyn Exchange<Ticket = u64>) -> Self {
        Self {
            inner,
            spent: Duration::ZERO,
        }
    }

    /// The seconds spent since the last call.
    pub(crate) fn take_seconds(&mut self) -> f64 {
        std::mem::take(&mut self.spent).as_secs_f64()
    }

    fn time<T>(&mut self, call: impl FnOnce(&mut dyn Exchange<Ticket = u64>) -> T) -> T {
        // A lone rank waits for nobody, and its sums cost less than reading the clock.
        let began = (self.inner.world_size() > 1).then(Instant::now);
        let result = call(self.inner);
        self.spent += began.map_or(Duration::ZERO, |began| began.elapsed());
        result
    }
}

impl Exchange for Timed<'_> {
    type Ticket = u64;

    fn rank(&self) -> usize {
        self.inner.rank()
    }

    fn world_size(&self) -> usize {
        self.inner.world_size()
    }

    fn start_sum(&mut self, words: &[i32]) -> Result<u64, Error> {
        self.time(|inner| inner.start_sum(words))
    }

    fn wait_sum(&mut self, ticket: u64, sum: &mut [i32]) -> Result<(), Error> {
        self.time(|inner| inner.wait_sum(ticket, sum))
    }
}
