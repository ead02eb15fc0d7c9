//! Round trips by the adapter's own clock, which stamps each completion.

use std::ptr::null;
use std::time::Duration;

use super::Device;
use super::abi::{DeviceAttrEx, Zeroed};

#[derive(Clone, Copy)]
pub struct Clock {
    kilohertz: u64,
    /// The bits that count.
    mask: u64,
}

impl Clock {
    /// `None` if the device stamps nothing, as soft RoCE does.
    pub fn of(device: &Device) -> Option<Clock> {
        let (query, mut attributes) =
            (device.extensions().query_device_ex?, DeviceAttrEx::zeroed());
        // SAFETY: the context is open, and no more than that size is written.
        let status = unsafe {
            let size = size_of::<DeviceAttrEx>();
            query(device.context.as_ptr(), null(), &raw mut attributes, size)
        };
        let (kilohertz, mask) = (
            attributes.hca_core_clock,
            attributes.completion_timestamp_mask,
        );
        (status == 0 && kilohertz > 0 && mask > 0).then_some(Clock { kilohertz, mask })
    }

    /// `None` if `end` is the earlier.
    fn between(self, start: u64, end: u64) -> Option<Duration> {
        let ticks = end.wrapping_sub(start) & self.mask;
        let nanoseconds = u128::from(ticks) * 1_000_000 / u128::from(self.kilohertz);
        (ticks <= self.mask / 2).then(|| Duration::from_nanos(nanoseconds as u64))
    }
}

/// From one send's departure to the latest arrival.
pub struct Stopwatch {
    clock: Clock,
    first_send: u64,
    departure: Option<u64>,
    arrival: Option<u64>,
}

impl Stopwatch {
    /// `first_send` is the `wr_id` of a send that will be signalled.
    pub fn new(clock: Clock, first_send: u64) -> Stopwatch {
        Stopwatch {
            clock,
            first_send,
            departure: None,
            arrival: None,
        }
    }

    pub fn note_send(&mut self, id: u64, timestamp: u64) {
        if id == self.first_send {
            self.departure = Some(timestamp);
        }
    }

    pub fn note_arrival(&mut self, timestamp: u64) {
        self.arrival = Some(timestamp);
    }

    pub fn read(&self) -> Option<Duration> {
        self.clock.between(self.departure?, self.arrival?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_trip_may_span_the_clocks_wrap_but_not_run_backwards() {
        let (kilohertz, mask) = (156_250, (1 << 48) - 1);
        let mut watch = Stopwatch::new(Clock { kilohertz, mask }, 7);
        watch.note_send(6, 0);
        watch.note_arrival(mask - 200);
        assert_eq!(watch.read(), None);
        watch.note_send(7, mask - 99);
        assert_eq!(watch.read(), None);
        watch.note_send(8, 100);
        watch.note_arrival(525);
        assert_eq!(watch.read(), Some(Duration::from_micros(4)));
    }
}
