//! A port and the protocol's endpoint on it: one step of the event loop at a time.

use std::time::{Duration, Instant};

use wiresum_netio::{IdleStrategy, Port};
use wiresum_protocol::client::{Endpoint, GsoFallback, Handshake};
use wiresum_protocol::{JobKey, Time};

use crate::threads;
use crate::wait_timer::WaitTimer;

/// It bounds how late a caller that is polling hears from the heartbeat thread.
const MAX_WATCH: Duration = Duration::from_micros(200);
/// Calls count as abandoned once no caller has moved them for this long.
const ABANDONED: Duration = Duration::from_millis(50);

pub(crate) struct PortState<P, H: Handshake> {
    pub port: P,
    pub endpoint: Endpoint<H>,
    /// When a caller last polled.
    pub polled: Time,
    pub timer: Option<WaitTimer>,
}

#[cold]
fn log(fallback: GsoFallback) {
    tracing::info!("{fallback}");
}

/// What ended a caller's watch on its port.
#[derive(PartialEq)]
pub(crate) enum Watched {
    /// One was taken at that time.
    Datagram(Instant),
    Time,
    /// Polling is no longer worth it.
    Sleep,
}

impl<P: Port, H: Handshake> PortState<P, H> {
    #[inline]
    pub fn receive(&mut self, now: Time) -> bool {
        let received = self.endpoint.receive(now, &mut self.port);
        if let Some(timer) = &mut self.timer {
            timer.note(now, received);
        }
        received
    }

    /// Does nothing but look for a datagram, for at most `limit`, so that it notices one soon.
    #[inline]
    pub fn watch(
        &mut self,
        idle: &mut IdleStrategy,
        (start, origin): (Instant, Instant),
        limit: Duration,
    ) -> Watched {
        let (mut instant, end) = (start, start + limit.min(MAX_WATCH));
        let mut has_polled = idle.starts_short_wait(start) && self.port.poll_queue();
        while instant < end {
            if !std::mem::take(&mut has_polled) && idle.pause(instant) {
                return Watched::Sleep;
            }
            instant = Instant::now();
            if self.receive(instant - origin) {
                return Watched::Datagram(instant);
            }
        }
        Watched::Time
    }

    pub fn drain(&mut self, now: Time) -> bool {
        self.endpoint.drain(now, &mut self.port)
    }

    #[inline(always)]
    pub fn poll(&mut self, now: Time) {
        self.polled = now;
        for fallback in self.endpoint.poll(now, &mut self.port) {
            log(fallback);
        }
    }

    /// Returns whether anything came, or `None` if the job has nothing for threads.
    #[cold]
    pub fn run_threads(
        &mut self,
        (job, threads): (JobKey, usize),
        origin: Instant,
        limit: Duration,
    ) -> Option<bool> {
        let session = self.endpoint.session(job);
        let arrivals = threads::run_turn(session, &mut self.port, threads, origin, limit)?;
        for datagram in &arrivals.strays {
            self.endpoint.handle(origin.elapsed(), datagram);
        }
        Some(arrivals.has_any)
    }

    /// Moves calls whose caller is busy or blocked elsewhere, perhaps on a rank that is waiting
    /// for one of these packets. Returns whether they advanced. An idle port is read too, as that
    /// is when it follows changes to its NIC.
    pub fn progress_in_background(&mut self, now: Time) -> bool {
        let polled = self.polled;
        if now < polled + ABANDONED {
            return false;
        }
        let is_busy = self.endpoint.deadline().is_some();
        let received = self.drain(now);
        if is_busy {
            self.poll(now);
            self.polled = polled;
        }
        is_busy && received
    }
}
