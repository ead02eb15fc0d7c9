//! The virtual clock: events in the order of their times, and then of their scheduling.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use wiresum_protocol::Time;

pub(crate) struct Agenda<E> {
    /// Each event's time in nanoseconds, its serial number, and its place in `events`.
    order: BinaryHeap<Reverse<(u64, u64, usize)>>,
    events: Vec<Option<E>>,
    vacant: Vec<usize>,
    scheduled: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Agenda<E> {
        Agenda {
            order: BinaryHeap::new(),
            events: Vec::new(),
            vacant: Vec::new(),
            scheduled: 0,
        }
    }

    /// An event later than 584 years is never reached, whatever its exact time.
    pub fn schedule(&mut self, at: Time, event: E) {
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[place] = Some(event);
        self.scheduled += 1;
        let nanos = at.as_nanos().try_into().unwrap_or(u64::MAX);
        self.order.push(Reverse((nanos, self.scheduled, place)));
    }

    pub fn pop(&mut self) -> Option<(Time, E)> {
        let Reverse((nanos, _, place)) = self.order.pop()?;
        self.vacant.push(place);
        Some((Time::from_nanos(nanos), self.events[place].take()?))
    }
}
