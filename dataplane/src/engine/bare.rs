//! The frame loop on ports that the caller brings, with no network stack round it.

use std::net::SocketAddrV4;

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::switch::{Aggregator, Capacity, Limits, Peer};
use wiresum_protocol::wire::MAX_PAYLOAD;

use super::OpenEngine;
use super::addresses::AddressTable;
use super::frame_io::{FrameIo, NetworkStack};
use crate::poller::Poller;

/// Each share of the ports has a thread, on its CPU if it names one.
pub fn open(
    address: SocketAddrV4,
    shares: Vec<(impl FramePorts + 'static, Option<usize>)>,
) -> OpenEngine {
    let aggregator = Aggregator::new(Limits {
        engine: "bare",
        max_payload: MAX_PAYLOAD as u16,
        capacity: Capacity::of_rings(shares.len(), u32::MAX),
    });
    let poller = |(core, (ports, cpu))| {
        let io = FrameIo {
            ports,
            stack: NoStack,
            addresses: AddressTable::fixed(*address.ip()),
            udp_port: address.port(),
            roce: None,
        };
        Poller::new(io, Some(aggregator.for_core(core)), cpu)
    };
    OpenEngine {
        address,
        mac: None,
        mpitofino: None,
        pollers: shares.into_iter().enumerate().map(poller).collect(),
        dataplane: Box::new(aggregator),
        checks: Default::default(),
        interfaces: Vec::new(),
        ports: Box::new(()),
    }
}

struct NoStack;

impl NetworkStack for NoStack {
    fn other_frame(&mut self, _: u8, _: &[u8], _: &mut impl FrameSender) {}

    fn send_routed(&mut self, _: Peer, _: &[u8], _: &mut impl FrameSender) {}
}
