//! A TCP sender that always has data: Reno, with no timeouts, since it learns of every loss
//! when the acknowledgement would have come.

use std::collections::VecDeque;
use std::time::Duration;

use wiresum_protocol::Time;

use crate::bottleneck::{FRAME, Queue};

const FIRST_WINDOW: f64 = 10.0;
const LEAST_WINDOW: f64 = 2.0;

pub(crate) struct TcpFlow {
    /// Without the queue.
    round_trip: Duration,
    window: f64,
    /// When the window was last halved. Until then it grows by slow start.
    halved_at: Option<Time>,
    in_flight: VecDeque<Segment>,
    passed: u64,
}

#[derive(Clone, Copy)]
struct Segment {
    sent_at: Time,
    known_at: Time,
    lost: bool,
}

impl TcpFlow {
    pub fn new(round_trip: Duration) -> TcpFlow {
        TcpFlow {
            round_trip,
            window: FIRST_WINDOW,
            halved_at: None,
            in_flight: VecDeque::new(),
            passed: 0,
        }
    }

    /// Does all that is due by `end`, and returns how many frames have passed `queue` so far.
    pub fn run_until(&mut self, end: Time, queue: &mut Queue) -> u64 {
        self.fill(end, queue);
        while let Some(&segment) = self.in_flight.front().filter(|it| it.known_at <= end) {
            self.in_flight.pop_front();
            match (segment.lost, self.halved_at) {
                (false, None) => self.window += 1.0,
                (false, Some(_)) => self.window += 1.0 / self.window,
                (true, Some(at)) if segment.sent_at < at => {}
                (true, _) => {
                    self.window = LEAST_WINDOW.max(self.window / 2.0);
                    self.halved_at = Some(segment.known_at);
                }
            }
            self.fill(segment.known_at, queue);
        }
        self.passed
    }

    fn fill(&mut self, now: Time, queue: &mut Queue) {
        while self.in_flight.len() < self.window as usize {
            let lost = queue.pass(now, FRAME).is_none();
            self.passed += u64::from(!lost);
            self.in_flight.push_back(Segment {
                sent_at: now,
                known_at: queue.empty_at + self.round_trip,
                lost,
            });
        }
    }
}
