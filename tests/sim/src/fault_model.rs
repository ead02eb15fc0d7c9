//! What the network does to a packet.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::{checksum, is_control};

/// Chances are per packet, on each link and in each direction.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct FaultModel {
    /// The least time that a packet takes, one way.
    pub latency: Duration,
    /// Each packet takes up to this much longer, which reorders them.
    pub jitter: Duration,
    pub loss: f64,
    pub duplication: f64,
    /// The chance that a packet, or its duplicate, is held for up to `longest_delay`.
    pub delay_spikes: f64,
    pub longest_delay: Duration,
    /// The chance that a packet of any kind arrives with one or more bits flipped.
    pub corruption: f64,
    /// The chance that a data packet's first number changes, and its checksum with it. No
    /// protocol without a key withstands that, so it serves to show that a wrong result is noticed.
    pub forgery: f64,
}

impl FaultModel {
    pub const FAULTLESS: FaultModel = FaultModel {
        latency: Duration::from_micros(25),
        jitter: Duration::ZERO,
        loss: 0.0,
        duplication: 0.0,
        delay_spikes: 0.0,
        longest_delay: Duration::ZERO,
        corruption: 0.0,
        forgery: 0.0,
    };

    /// Whether so few packets arrive in time that a live process may pass for dead.
    pub(crate) fn is_heavy(&self, links: u32) -> bool {
        (self.loss + self.corruption + self.delay_spikes) * f64::from(links) > 0.125
    }

    /// The model for each of `links` in a row that together are about like this. Heavy loss
    /// is not divided.
    pub(crate) fn shared_by(&self, links: u32) -> FaultModel {
        let share = if self.is_heavy(1) { 1.0 } else { links.into() };
        FaultModel {
            latency: self.latency / links,
            jitter: self.jitter / links,
            loss: self.loss / share,
            corruption: self.corruption / share,
            delay_spikes: self.delay_spikes / share,
            ..*self
        }
    }

    pub(crate) fn healed(&self) -> FaultModel {
        FaultModel {
            latency: self.latency,
            ..FaultModel::FAULTLESS
        }
    }

    /// The travel time of each copy of a packet that arrives: none, one or two.
    pub(crate) fn delays(&self, rng: &mut Rng) -> impl Iterator<Item = Duration> + use<> {
        let first = (rng.f64() >= self.loss).then(|| self.delay(rng));
        let second = (first.is_some() && rng.f64() < self.duplication).then(|| self.delay(rng));
        first.into_iter().chain(second)
    }

    fn delay(&self, rng: &mut Rng) -> Duration {
        let most = match rng.f64() < self.delay_spikes {
            true => self.longest_delay,
            false => self.jitter,
        };
        self.latency + up_to(most, rng)
    }

    /// Returns how many bits it flipped, those of a forgery aside.
    pub(crate) fn damage(&self, datagram: &mut [u8], rng: &mut Rng) -> u64 {
        if rng.f64() < self.forgery && !is_control(datagram) && datagram.len() > HEADER_LEN {
            datagram[HEADER_LEN] ^= 1;
            checksum::seal(datagram);
        }
        match rng.f64() < self.corruption {
            true => flip_bits(datagram, rng),
            false => 0,
        }
    }
}

/// One bit, or up to 16 that are scattered or within 4 bytes. Half of the time they start in the
/// header, which would seldom be hit in a long packet.
fn flip_bits(datagram: &mut [u8], rng: &mut Rng) -> u64 {
    let len = 8 * datagram.len();
    let reach = if rng.bool() {
        len.min(8 * HEADER_LEN)
    } else {
        len
    };
    let first = rng.usize(..reach);
    let span = if rng.bool() {
        first..len.min(first + 32)
    } else {
        0..len
    };
    let more = [0, 0, 1, rng.usize(2..16)][rng.usize(..4)];
    let others = (0..more).map(|_| rng.usize(span.clone()));
    let bits = BTreeSet::from_iter(others.chain([first]));
    for bit in &bits {
        datagram[bit / 8] ^= 1 << (bit % 8);
    }
    bits.len() as u64
}

pub(crate) fn up_to(most: Duration, rng: &mut Rng) -> Duration {
    Duration::from_nanos(rng.u64(..=most.as_nanos() as u64))
}
