//! One call: messages go out as the window allows, and results come back in order.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use wiresum_netio::IdleStrategy;
use wiresum_protocol::mpitofino::packet::{self, PAYLOAD, WORDS};

use crate::Error;
use crate::control::Control;
use crate::link::Link;
use crate::window::Window;

/// Between the polls of a call that sleeps.
const SLEEP: Duration = Duration::from_millis(10);
/// A call that has had no result for this long looks for word from the control service.
const STALLED: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Poll,
    Sleep,
}

/// What a channel keeps between calls, whatever its transport.
pub struct Session {
    pub control: Control,
    pub fabric: Ipv4Addr,
    pub window: Window,
    pub timeout: Duration,
    pub idle: IdleStrategy,
    pub is_timed: bool,
    pub waited: Duration,
}

impl Session {
    pub fn sum<L: Link>(
        &mut self,
        link: &mut L,
        words: &mut [i32],
        wait: Wait,
    ) -> Result<(), Error> {
        // An empty call still waits for all ranks.
        let total = words.len().div_ceil(WORDS).max(1);
        let len = words.len();
        let offset = |packet: usize| len.min(packet * WORDS);
        let (mut sent, mut received) = (0, 0);
        let (mut waiting_since, mut stalled_since) = (None, None);
        self.waited = Duration::ZERO;
        while received < total {
            let was_sent = sent;
            while let packets @ 1.. = self.window.message.min(total - sent)
                && sent + packets <= received + self.window.in_flight
            {
                link.send(&words[offset(sent)..offset(sent + packets)], packets)?;
                sent += packets;
            }
            if sent > was_sent && !L::FLUSH_IS_WAITING {
                link.flush()?;
            }
            if self.is_timed {
                waiting_since.get_or_insert_with(Instant::now);
            }
            if sent > was_sent && L::FLUSH_IS_WAITING {
                link.flush()?;
            }
            let (was_received, mut fits) = (received, true);
            let polled = self.is_timed.then(Instant::now);
            link.receive(|result| {
                if let Some((since, polled)) = waiting_since.take().zip(polled) {
                    self.waited += polled - since;
                }
                let end = received + result.len() / PAYLOAD;
                fits &= end <= sent && result.len().is_multiple_of(PAYLOAD);
                packet::decode(result, &mut words[offset(received)..]);
                received = end;
            })?;
            if !fits {
                return Err(Error::WrongLength);
            }
            if received == was_received {
                let now = Instant::now();
                let since = stalled_since.map_or(now, |(since, _)| since);
                stalled_since = Some((since, now));
                self.pause(link, now, now - since, wait)?;
            } else if let Some((_, last_poll)) = stalled_since.take() {
                self.idle.reset(last_poll);
            }
        }
        Ok(())
    }

    #[inline]
    fn pause(
        &mut self,
        link: &mut impl Link,
        now: Instant,
        stalled: Duration,
        wait: Wait,
    ) -> Result<(), Error> {
        if stalled >= STALLED {
            self.control.check()?;
        }
        if stalled >= self.timeout {
            let (fabric, timeout) = (self.fabric, self.timeout);
            return Err(Error::NoSum { fabric, timeout });
        }
        match wait {
            Wait::Sleep => thread::sleep(SLEEP),
            Wait::Poll if self.idle.pause(now) => link.sleep(STALLED)?,
            Wait::Poll => {}
        }
        Ok(())
    }
}
