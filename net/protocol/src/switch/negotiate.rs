//! Choosing a job's window and payload, and naming what held the payload down.

use std::net::SocketAddrV4;

use super::Limits;
use crate::wire::control::{Hop, Join};
use crate::wire::data::HEADER_LEN;
use crate::wire::frame::IP_UDP_LEN;
use crate::wire::limit::PayloadLimit;
use crate::wire::{MAX_DATAGRAM, MAX_PAYLOAD, SMALLEST_MTU, payload_for_mtu};
use crate::{BASIC_WINDOW, JobParams, MAX_WINDOW, Rank};

/// Only smaller packets get a wider window, which bounds a job's memory.
const WINDOW_BYTES: usize = BASIC_WINDOW as usize * MAX_DATAGRAM;
/// This much from all children together keeps a switch's core busy. More only waits in its queue,
/// lets the ranks drift apart, and pushes the payloads that a slot holds out of the cache.
const BUSY_BYTES: usize = 3 << 19;
/// That limit leaves each child this much, for whole batches and for later sums to reveal a loss.
const MIN_BUSY_SHARE: usize = 16 * MAX_DATAGRAM;

/// What one rank can take.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    window: u16,
    /// The largest that was echoed.
    payload: u16,
    max_payload: u16,
    mtu: u16,
}

impl Offer {
    pub fn of(join: &Join) -> Offer {
        Offer {
            window: join.offer.window,
            payload: join.offer.payload,
            max_payload: join.max_payload,
            mtu: join.mtu,
        }
    }

    fn interface_payload(self) -> u16 {
        payload_for_mtu(self.mtu.into()).min(MAX_PAYLOAD) as u16
    }

    /// Why it is no larger, if no switch stopped the rank's probes.
    fn limit(self, rank: Rank) -> PayloadLimit {
        let Offer { payload, mtu, .. } = self;
        if payload >= self.interface_payload() {
            PayloadLimit::Interface { rank, mtu }
        } else if payload >= self.max_payload {
            PayloadLimit::Transport { rank, payload }
        } else {
            PayloadLimit::Path { rank, payload, mtu }
        }
    }
}

/// One switch of a job.
pub(super) struct SwitchLimits {
    pub children: u16,
    /// The root has none.
    address: Option<SocketAddrV4>,
    max_payload: u16,
    queue_bytes: usize,
    queue_frames: usize,
}

impl SwitchLimits {
    pub fn root(limits: Limits) -> SwitchLimits {
        SwitchLimits {
            children: 0,
            address: None,
            max_payload: limits.max_payload,
            queue_bytes: limits.queue_bytes,
            queue_frames: limits.queue_frames,
        }
    }

    pub fn leaf(address: SocketAddrV4, hop: &Hop) -> SwitchLimits {
        SwitchLimits {
            children: 0,
            address: Some(address),
            max_payload: hop.max_payload,
            queue_bytes: hop.queue_bytes as usize,
            queue_frames: hop.queue_frames as usize,
        }
    }

    /// The bytes that each child may have in flight.
    fn share(&self) -> usize {
        self.queue_bytes / usize::from(self.children)
    }

    fn window(&self, payload: u16) -> usize {
        let children = usize::from(self.children);
        let useful = (BUSY_BYTES / children).clamp(MIN_BUSY_SHARE, WINDOW_BYTES);
        let packets = self.share().min(useful) / (HEADER_LEN + usize::from(payload));
        packets.min(self.queue_frames / children)
    }

    fn engine_limit(&self) -> (u16, PayloadLimit) {
        let payload = self.max_payload;
        let leaf = |address| PayloadLimit::Leaf { address, payload };
        (
            payload,
            self.address.map_or(PayloadLimit::Engine { payload }, leaf),
        )
    }

    /// Where the queue is short, smaller packets come before a window of fewer than two.
    fn queue_limit(&self) -> (u16, PayloadLimit) {
        let mtu = (self.share() / 2 + IP_UDP_LEN).clamp(SMALLEST_MTU, u16::MAX.into());
        let limit = PayloadLimit::Queue {
            bytes: self.queue_bytes.try_into().unwrap_or(u32::MAX),
            children: self.children,
        };
        (payload_for_mtu(mtu) as u16, limit)
    }
}

/// `switches` start with the root, and `offers` are in rank order.
pub(super) fn negotiate(
    switches: &[SwitchLimits],
    offers: &[Offer],
) -> (JobParams, Option<PayloadLimit>) {
    // The first of equals is named. A rank probes no further than its switches take, so they lead.
    let ranks = (0..).map(Rank).zip(offers);
    let (payload, limit) = (switches.iter().map(SwitchLimits::engine_limit))
        .chain(ranks.map(|(rank, offer)| (offer.payload, offer.limit(rank))))
        .chain(switches.iter().map(SwitchLimits::queue_limit))
        .min_by_key(|(payload, _)| *payload)
        .expect("a job has a root");
    let window = (switches.iter().map(|node| node.window(payload)))
        .chain(offers.iter().map(|offer| offer.window.into()))
        .fold(MAX_WINDOW.into(), usize::min);
    let params = JobParams {
        ranks: offers.len() as u16,
        window: 1 << window.max(1).ilog2(),
        payload,
    };
    let is_short = offers.iter().any(|it| it.interface_payload() > payload);
    (params, is_short.then_some(limit))
}
