//! The frame loop on ports that the caller brings, with no network stack round it.

use std::net::SocketAddrV4;

use wiresum_netio::{FramePorts, FrameSender};
use wiresum_protocol::switch::{Limits, Peer, Tables};
use wiresum_protocol::wire::MAX_PAYLOAD;

use super::Started;
use super::addresses::AddressTable;
use super::framed::{Framed, Host};
use crate::serve::Poller;

pub fn start(address: SocketAddrV4, ports: impl FramePorts + 'static) -> Started {
    let tables = Tables::new(Limits {
        engine: "bare",
        max_payload: MAX_PAYLOAD as u16,
        queue_bytes: usize::MAX,
        queue_frames: usize::MAX,
    });
    let wire = Framed {
        ports,
        host: Deaf,
        addresses: AddressTable::fixed(*address.ip()),
        udp_port: address.port(),
        roce: None,
    };
    Started {
        address,
        mac: None,
        pollers: vec![Poller::new(wire, Some(tables.clone()), None)],
        plane: Box::new(tables),
        interfaces: Vec::new(),
        ports: Box::new(()),
    }
}

struct Deaf;

impl Host for Deaf {
    fn other_frame(&mut self, _: u8, _: &[u8], _: &mut impl FrameSender) {}

    fn send_unlinked(&mut self, _: Peer, _: &[u8], _: &mut impl FrameSender) {}
}
