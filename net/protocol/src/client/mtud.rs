//! Path MTU discovery: finding the largest packet that the path to a switch carries, both ways.

use std::time::Duration;

use super::{Failure, Outbox};
use crate::wire::data::{Header, Kind};
use crate::wire::{PAYLOAD_UNIT, SMALLEST_MTU, payload_for_mtu};
use crate::{JobKey, Nonce, Rank, Seq, Time, Token};

/// Sizes to try below the local limit: what most drivers' XDP buffers hold, Ethernet, common
/// tunnels, and IPv4's minimum.
const COMMON_MTUS: [usize; 6] = [3000, 1500, 1450, 1400, 1280, SMALLEST_MTU];
/// Rounds in which a larger probe may still get through, once a smaller one has.
pub(super) const MAX_PROBE_ROUNDS: u32 = 4;

pub(crate) struct MtuDiscovery {
    nonce: Nonce,
    ceiling: u16,
    best: u16,
    sent: u32,
    rounds_since_echo: u32,
    rtt: Duration,
}

impl MtuDiscovery {
    pub fn new(nonce: Nonce, ceiling: u16) -> MtuDiscovery {
        MtuDiscovery {
            nonce,
            ceiling,
            best: 0,
            sent: 0,
            rounds_since_echo: 0,
            rtt: Duration::ZERO,
        }
    }

    /// The payload that the path carries, or 0 while a larger one may still come back.
    pub fn payload(&self) -> u16 {
        let settled = self.best == self.ceiling || self.rounds_since_echo > MAX_PROBE_ROUNDS;
        if settled { self.best } else { 0 }
    }

    pub fn has_echo(&self) -> bool {
        self.best > 0
    }

    pub fn rtt(&self) -> Duration {
        self.rtt
    }

    /// What to report if there is no echo.
    pub fn failure(&self) -> Failure {
        Failure::NoDataPath {
            probes: self.sent,
            smallest: self.ceiling.min(payload_for_mtu(SMALLEST_MTU) as u16),
            largest: self.ceiling,
        }
    }

    /// Sends a round of probes, unless the payload is known.
    pub fn poll(&mut self, now: Time, out: &mut impl Outbox) {
        if self.payload() != 0 {
            return;
        }
        self.rounds_since_echo += u32::from(self.has_echo());
        let job = JobKey {
            token: Token(self.nonce.0),
            ..JobKey::default()
        };
        let header = Header::new(Kind::Probe, job, Rank(0), Seq(0), now.as_nanos() as u64);
        let (best, ceiling) = (usize::from(self.best), usize::from(self.ceiling));
        // For a path that is a VLAN tag short. It waits until the ceiling has been missed.
        let near = ceiling.saturating_sub(if self.has_echo() { PAYLOAD_UNIT } else { 0 });
        let smaller = COMMON_MTUS.map(payload_for_mtu).into_iter();
        let mut sizes = vec![ceiling, near];
        sizes.extend(smaller.filter(|&size| size < near));
        sizes.dedup();
        for size in sizes.into_iter().filter(|&size| size > best) {
            out.send(&header.with_payload(&vec![0; size]));
            self.sent = self.sent.saturating_add(1);
        }
    }

    /// Returns whether the packet was an echo of our probe.
    pub fn handle(&mut self, now: Time, header: Header, payload: &[u8]) -> bool {
        let ours = header.kind == Kind::Echo && header.job.token.0 == self.nonce.0;
        let larger = (usize::from(self.best) + 1..=self.ceiling.into()).contains(&payload.len());
        if ours && larger && self.payload() == 0 {
            self.best = payload.len() as u16;
            self.rtt = now.saturating_sub(Duration::from_nanos(header.detail));
        }
        ours
    }
}
