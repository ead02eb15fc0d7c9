//! The frame loop on ports that the caller brings, with no network stack round it.

use std::net::SocketAddrV4;

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::switch::{Aggregator, Limits, Peer};
use wiresum_protocol::wire::MAX_PAYLOAD;

use super::OpenEngine;
use super::addresses::AddressTable;
use super::frame_io::{FrameIo, NetworkStack};
use crate::poller::Poller;

pub fn open(address: SocketAddrV4, ports: impl FramePorts + 'static) -> OpenEngine {
    let aggregator = Aggregator::new(Limits {
        engine: "bare",
        max_payload: MAX_PAYLOAD as u16,
        queue_bytes: usize::MAX,
        queue_frames: usize::MAX,
    });
    let io = FrameIo {
        ports,
        stack: NoStack,
        addresses: AddressTable::fixed(*address.ip()),
        udp_port: address.port(),
        roce: None,
    };
    OpenEngine {
        address,
        mac: None,
        pollers: vec![Poller::new(io, Some(aggregator.clone()), None)],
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
