//! The round trip of a small datagram, which shows how long the queues are.

use std::io;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use wiresum_lab::Host;

use crate::Error;

/// A datagram that takes longer than this, one way, counts as lost.
const TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) struct Ping {
    ends: [UdpSocket; 2],
    count: u64,
}

impl Ping {
    pub fn open(near: &Host, far: &Host) -> Result<Ping, Error> {
        let bind = |host: &Host| host.run(|| UdpSocket::bind((host.address(), 0)));
        let (near, far) = (bind(near)?, bind(far)?);
        let connect = || -> io::Result<Ping> {
            let ends = [near?, far?];
            for (one, other) in [(&ends[0], &ends[1]), (&ends[1], &ends[0])] {
                one.connect(other.local_addr()?)?;
                one.set_read_timeout(Some(TIMEOUT))?;
            }
            Ok(Ping { ends, count: 0 })
        };
        connect().map_err(Error::io("open a UDP socket"))
    }

    /// `None` if the datagram was lost.
    pub fn round_trip(&mut self) -> Option<Duration> {
        self.count += 1;
        let (start, sent, [near, far]) = (Instant::now(), self.count.to_le_bytes(), &self.ends);
        for (from, to) in [(near, far), (far, near)] {
            from.send(&sent).ok()?;
            let mut got = [0; 8];
            while got != sent {
                to.recv(&mut got).ok()?;
            }
        }
        Some(start.elapsed())
    }
}
