//! When packets leave and arrive, by the best clock that a port has.

use std::net::UdpSocket;
use std::time::{Duration, Instant, SystemTime};

use strum::{Display, FromRepr};

use crate::burst::MsgStorage;
use crate::socket;

/// Who read the clock, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, FromRepr)]
#[strum(serialize_all = "lowercase")]
pub enum Timestamps {
    /// This process, around its calls to the port.
    Software,
    /// The kernel, next to the driver.
    Socket,
    Nic,
}

/// From a packet's departure to the arrival of its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoundTrip {
    pub time: Duration,
    pub source: Timestamps,
}

/// What `SO_TIMESTAMPING` says of one packet, in nanoseconds. Zero is no reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Since 1970.
    pub(crate) kernel: u64,
    pub(crate) nic: u64,
}

impl Stamp {
    /// The kernel's reading, on this process's clock.
    pub fn instant(self) -> Option<Instant> {
        let at = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.kernel);
        let age = at.elapsed().ok().filter(|_| self.kernel != 0)?;
        Instant::now().checked_sub(age)
    }

    /// A NIC may stamp a departure so late that it passes for the next one's. The trip then seems
    /// longer than the kernel's, which no true one is.
    fn round_trip_to(self, arrival: Stamp) -> Option<RoundTrip> {
        let between = |from: u64, to: u64| to.checked_sub(from).filter(|_| from != 0);
        let kernel = between(self.kernel, arrival.kernel)?;
        let (nanos, source) = match between(self.nic, arrival.nic) {
            Some(nic) if nic <= kernel => (nic, Timestamps::Nic),
            _ => (kernel, Timestamps::Socket),
        };
        let time = Duration::from_nanos(nanos);
        Some(RoundTrip { time, source })
    }
}

/// Asks the kernel to stamp what a socket receives, or stops all stamps. One that will not leaves
/// the caller with its own clock.
pub(crate) fn stamp_arrivals(socket: &UdpSocket, on: bool) {
    let flags = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
    set_flags(socket, if on { flags } else { 0 });
}

fn set_flags(socket: &UdpSocket, flags: libc::c_uint) {
    let _ = socket::set_option(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPING, flags);
}

/// The first departure from a socket, and the latest arrival.
#[derive(Default)]
pub(crate) struct SocketStamps {
    departure: Stamp,
    pub arrival: Stamp,
}

impl SocketStamps {
    /// A NIC takes part only if its administrator has turned its timestamps on.
    pub fn start(socket: &UdpSocket) -> SocketStamps {
        let kernel = libc::SOF_TIMESTAMPING_SOFTWARE
            | libc::SOF_TIMESTAMPING_TX_SOFTWARE
            | libc::SOF_TIMESTAMPING_RX_SOFTWARE;
        let nic = libc::SOF_TIMESTAMPING_RAW_HARDWARE
            | libc::SOF_TIMESTAMPING_TX_HARDWARE
            | libc::SOF_TIMESTAMPING_RX_HARDWARE;
        let options = libc::SOF_TIMESTAMPING_OPT_TSONLY | libc::SOF_TIMESTAMPING_OPT_TX_SWHW;
        set_flags(socket, kernel | nic | options);
        SocketStamps::default()
    }

    pub fn stop(socket: &UdpSocket) {
        stamp_arrivals(socket, false);
        socket::discard_errors(socket);
    }

    /// Departures wait in the socket's error queue, where they would end any sleep.
    pub fn read_departures(&mut self, socket: &UdpSocket) {
        while let Some(Stamp { kernel, nic }) = MsgStorage::read_departure(socket) {
            let first = |known: u64, new: u64| if known == 0 { new } else { known };
            self.departure = Stamp {
                kernel: first(self.departure.kernel, kernel),
                nic: first(self.departure.nic, nic),
            };
        }
    }

    pub fn take(&mut self, socket: &UdpSocket) -> Option<RoundTrip> {
        self.read_departures(socket);
        let SocketStamps { departure, arrival } = std::mem::take(self);
        departure.round_trip_to(arrival)
    }
}

/// Of one [`Instant::now`].
pub fn clock_cost() -> Duration {
    const READINGS: u32 = 100;
    let mut trials = [(); 21].map(|()| {
        let start = Instant::now();
        (1..READINGS).for_each(|_| _ = std::hint::black_box(Instant::now()));
        start.elapsed() / READINGS
    });
    trials.sort_unstable();
    trials[trials.len() / 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nics_readings_count_if_both_are_there_and_fit_within_the_kernels() {
        let trip = |departure: [u64; 2], arrival: [u64; 2]| {
            let [from, to] = [departure, arrival].map(|[kernel, nic]| Stamp { kernel, nic });
            let trip = from.round_trip_to(to)?;
            Some((trip.time.as_nanos(), trip.source))
        };
        assert_eq!(trip([100, 7000], [900, 7500]), Some((500, Timestamps::Nic)));
        for [from, to] in [[0, 500], [7000, 0], [6000, 7500]] {
            assert_eq!(
                trip([100, from], [900, to]),
                Some((800, Timestamps::Socket))
            );
        }
        assert_eq!(trip([0, 0], [900, 0]), None);
        assert_eq!(trip([100, 0], [0, 0]), None);
    }
}
