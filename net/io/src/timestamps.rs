//! When packets leave and arrive, by the best clock that a port has.

use std::mem::take;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;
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

/// The kernel's stamps make a call 0.7 µs slower, so they are taken after each trip this long, and
/// otherwise once in so much waiting.
const LONG_TRIP: Duration = Duration::from_micros(25);
const STAMP_INTERVAL: Duration = Duration::from_millis(1);
const RECENT: usize = 9;

/// A socket's round trips. Where they are short, only some have the kernel's stamps. The others are
/// by this process's clock, less the time that those have lately shown to pass in this host.
pub(crate) struct SocketStamps {
    /// Whether this trip has the kernel's stamps.
    pub is_stamped: bool,
    /// Its first departure, by either clock, and its latest arrival.
    pub sent: Option<Instant>,
    departure: Stamp,
    pub arrival: Stamp,
    since_stamped: Duration,
    in_host: Vec<Duration>,
    median_in_host: Duration,
    source: Timestamps,
}

impl SocketStamps {
    pub fn start(socket: &UdpSocket) -> SocketStamps {
        stamp_both(socket, true);
        latest_arrival(socket);
        SocketStamps {
            is_stamped: true,
            sent: None,
            departure: Stamp::default(),
            arrival: Stamp::default(),
            since_stamped: Duration::ZERO,
            in_host: Vec::new(),
            median_in_host: Duration::ZERO,
            source: Timestamps::Software,
        }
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

    /// See [`Port::take_round_trip`](crate::Port::take_round_trip).
    pub fn take(&mut self, socket: &UdpSocket, found: Instant) -> Option<RoundTrip> {
        let sent = self.sent.take()?;
        let own = found.saturating_duration_since(sent);
        if self.is_stamped {
            self.read_departures(socket);
        }
        let (departure, arrival) = (take(&mut self.departure), take(&mut self.arrival));
        let stamped = departure.round_trip_to(arrival);
        if let Some(stamped) = stamped {
            self.learn(own.saturating_sub(stamped.time), stamped.source);
        }
        self.since_stamped += own;
        let is_due = own >= LONG_TRIP || self.since_stamped >= STAMP_INTERVAL;
        if is_due {
            self.since_stamped = Duration::ZERO;
        }
        if std::mem::replace(&mut self.is_stamped, is_due) != is_due {
            stamp_both(socket, is_due);
        }
        stamped.or_else(|| {
            // This process may have stalled with the answer in its socket.
            let arrived = (own >= LONG_TRIP).then(|| latest_arrival(socket)).flatten();
            let until_arrival = arrived.and_then(|it| it.checked_duration_since(sent));
            Some(RoundTrip {
                time: own
                    .min(until_arrival.unwrap_or(own))
                    .saturating_sub(self.median_in_host),
                source: self.source,
            })
        })
    }

    fn learn(&mut self, in_host: Duration, source: Timestamps) {
        self.in_host.truncate(RECENT - 1);
        self.in_host.insert(0, in_host);
        let mut sorted = self.in_host.clone();
        sorted.sort_unstable();
        (self.median_in_host, self.source) = (sorted[(sorted.len() - 1) / 2], source);
    }
}

/// Of the last datagram that was read without its stamp. The kernel keeps that from the first time
/// that it is asked.
fn latest_arrival(socket: &UdpSocket) -> Option<Instant> {
    const SIOCGSTAMPNS: libc::Ioctl = 0x8907;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the request writes one `timespec`, which outlives the call.
    let is_known = unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSTAMPNS, &raw mut time) } == 0;
    is_known
        .then(|| Stamp {
            kernel: nanos(time),
            nic: 0,
        })?
        .instant()
}

pub(crate) fn nanos(time: libc::timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// While it is off, arrivals are stamped and not reported, as the kernel patches its code to stop
/// that. A NIC takes part only if its administrator has turned its timestamps on.
fn stamp_both(socket: &UdpSocket, on: bool) {
    let arrivals = libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_RX_HARDWARE;
    let departures = libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_TX_HARDWARE;
    let reports = libc::SOF_TIMESTAMPING_SOFTWARE | libc::SOF_TIMESTAMPING_RAW_HARDWARE;
    let options = libc::SOF_TIMESTAMPING_OPT_TSONLY | libc::SOF_TIMESTAMPING_OPT_TX_SWHW;
    set_flags(
        socket,
        arrivals
            | if on {
                departures | reports | options
            } else {
                0
            },
    );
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
    fn short_trips_are_stamped_now_and_then_and_the_others_lose_the_hosts_share() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (mut stamps, start) = (SocketStamps::start(&socket), Instant::now());
        let mut trip = |own_us: u64, in_host_us: u64| {
            let was_stamped = stamps.is_stamped;
            stamps.sent = Some(start);
            if was_stamped {
                (stamps.departure.kernel, stamps.arrival.kernel) =
                    (1, 1 + 1000 * (own_us - in_host_us));
            }
            let trip = stamps
                .take(&socket, start + Duration::from_micros(own_us))
                .unwrap();
            (was_stamped, trip.time.as_micros())
        };
        let short = Vec::from_iter((0..1000).map(|_| trip(10, 3)));
        assert!(short.iter().all(|&(_, time)| time == 7));
        assert_eq!(
            short
                .iter()
                .filter(|&&(was_stamped, _)| was_stamped)
                .count(),
            10
        );
        assert_eq!(
            [trip(500, 400), trip(500, 100), trip(10, 3)],
            [(true, 100), (true, 400), (true, 7)]
        );
        assert_eq!(trip(10, 3), (false, 7));
    }

    #[test]
    fn a_stall_with_the_answer_in_the_socket_is_not_part_of_an_unstamped_trip() {
        const STALL: Duration = Duration::from_millis(200);
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(socket.local_addr().unwrap()).unwrap();
        let mut stamps = SocketStamps::start(&socket);
        // The kernel starts to stamp a moment after it is asked.
        std::thread::sleep(STALL);
        stamps.is_stamped = false;
        stamp_both(&socket, false);
        stamps.sent = Some(Instant::now());
        socket.send(b"sum").unwrap();
        std::thread::sleep(STALL);
        let found = Instant::now();
        socket.recv(&mut [0; 8]).unwrap();
        assert!(stamps.take(&socket, found).unwrap().time < STALL / 2);
    }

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
