//! The virtual clock: events in the order of their times, and then of their scheduling.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use wiresum_protocol::Time;

pub(crate) struct EventQueue<E> {
    /// From the high bits down: an event's time in nanoseconds, its serial number, and its index
    /// in `events`. One number is far quicker to sort than three.
    order: BinaryHeap<Reverse<u128>>,
    events: Vec<Option<E>>,
    vacant: Vec<usize>,
    scheduled: u64,
    now: Time,
    /// Those that were scheduled for the present moment, which need no sorting.
    due: VecDeque<E>,
}

const INDEX_BITS: u32 = 28;

/// An event later than 584 years is never reached, whatever its exact time.
fn nanos(time: Time) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl<E> EventQueue<E> {
    pub fn new() -> EventQueue<E> {
        EventQueue {
            order: BinaryHeap::new(),
            events: Vec::new(),
            vacant: Vec::new(),
            scheduled: 0,
            now: Time::ZERO,
            due: VecDeque::new(),
        }
    }

    pub fn schedule(&mut self, at: Time, event: E) {
        if at == self.now {
            return self.due.push_back(event);
        }
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.events.push(None);
            self.events.len() - 1
        });
        self.events[index] = Some(event);
        self.scheduled += 1;
        let tag = self.scheduled << INDEX_BITS | index as u64;
        let key = u128::from(nanos(at)) << 64 | u128::from(tag);
        self.order.push(Reverse(key));
    }

    pub fn pop(&mut self) -> Option<(Time, E)> {
        let time = |key: u128| (key >> 64) as u64;
        let is_later = |&Reverse(key): &_| time(key) > nanos(self.now);
        if !self.due.is_empty() && self.order.peek().is_none_or(is_later) {
            return Some((self.now, self.due.pop_front()?));
        }
        let Reverse(key) = self.order.pop()?;
        let index = key as usize & ((1 << INDEX_BITS) - 1);
        self.vacant.push(index);
        self.now = Time::from_nanos(time(key));
        Some((self.now, self.events[index].take()?))
    }
}
