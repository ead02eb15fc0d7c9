//! ARP and ping, which no kernel does for a port that DPDK owns.

use std::net::Ipv4Addr;

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv4Slice, Icmpv4Type, Ipv4HeaderSlice, NetSlice,
    PacketBuilder, SlicedPacket, TransportSlice,
};
use wiresum_protocol::wire::vlan::Vlan;

use crate::FrameSender;

const BROADCAST: [u8; 6] = [0xff; 6];
/// Not every driver pads a frame to Ethernet's least length.
const SHORTEST_FRAME: usize = 60;
const TIME_TO_LIVE: u8 = 64;

/// A switch or a rank, as its neighbours on one port see it.
#[derive(Clone, Copy, Debug)]
pub struct OwnedPort {
    pub port: u8,
    pub mac: [u8; 6],
    pub address: Ipv4Addr,
}

impl OwnedPort {
    /// Replies if `frame` asks who has our address, or pings it, on the VLAN that it came on.
    pub fn answer(&self, frame: &[u8], out: &mut impl FrameSender) {
        let Some((source, vlan, packet)) = parse(frame) else {
            return;
        };
        match (&packet.net, &packet.transport) {
            (Some(NetSlice::Ipv4(ip)), Some(TransportSlice::Icmpv4(icmp))) => {
                self.answer_ping(source, vlan, &ip.header(), icmp, out);
            }
            _ => {
                let for_us = |arp: &ArpEthIpv4Packet| {
                    arp.operation == ArpOperation::REQUEST && arp.target_ipv4_addr() == self.address
                };
                if let Some(request) = arp(&packet).filter(for_us) {
                    self.send_arp(Some(source), vlan, request.sender_ipv4_addr(), out);
                }
            }
        }
    }

    /// Asks who has `address`. [`sender_of`] reads the reply.
    pub fn request_arp(&self, address: Ipv4Addr, vlan: Vlan, out: &mut impl FrameSender) {
        self.send_arp(None, vlan, address, out);
    }

    /// A reply if the other's MAC address is known, and otherwise a request.
    fn send_arp(
        &self,
        to: Option<[u8; 6]>,
        vlan: Vlan,
        address: Ipv4Addr,
        out: &mut impl FrameSender,
    ) {
        let arp = ArpEthIpv4Packet {
            operation: to.map_or(ArpOperation::REQUEST, |_| ArpOperation::REPLY),
            sender_mac: self.mac,
            sender_ipv4: self.address.octets(),
            target_mac: to.unwrap_or_default(),
            target_ipv4: address.octets(),
        };
        let builder = PacketBuilder::ethernet2(self.mac, to.unwrap_or(BROADCAST));
        out.send_on(self.port, vlan, SHORTEST_FRAME, |mut frame| {
            frame.fill(0);
            let written = builder.arp(arp.to_arp_packet()).write(&mut frame);
            written.expect("an ARP packet fits the shortest frame");
        });
    }

    fn answer_ping(
        &self,
        to: [u8; 6],
        vlan: Vlan,
        ip: &Ipv4HeaderSlice,
        icmp: &Icmpv4Slice,
        out: &mut impl FrameSender,
    ) {
        let (kind, data, source) = (icmp.icmp_type(), icmp.payload(), ip.source_addr());
        let Icmpv4Type::EchoRequest(echo) = kind else {
            return;
        };
        let from_a_host = !(source.is_broadcast() || source.is_multicast());
        let intact = kind.calc_checksum(data) == icmp.checksum();
        if ip.destination_addr() != self.address || !from_a_host || !intact {
            return;
        }
        let reply = PacketBuilder::ethernet2(self.mac, to)
            .ipv4(self.address.octets(), source.octets(), TIME_TO_LIVE)
            .icmpv4_echo_reply(echo.id, echo.seq);
        let len = reply.size(data.len()).max(SHORTEST_FRAME);
        out.send_on(self.port, vlan, len, |mut frame| {
            frame.fill(0);
            let written = reply.write(&mut frame, data);
            written.expect("a reply is no longer than its request");
        });
    }
}

/// The addresses and the VLAN of whoever sent `frame`, if it is ARP.
pub fn sender_of(frame: &[u8]) -> Option<(Ipv4Addr, [u8; 6], Vlan)> {
    let (_, vlan, packet) = parse(frame)?;
    arp(&packet).map(|arp| (arp.sender_ipv4_addr(), arp.sender_mac, vlan))
}

/// The frame's source, VLAN and contents, unless it has another tag or claims to come from a group.
fn parse(frame: &[u8]) -> Option<([u8; 6], Vlan, SlicedPacket<'_>)> {
    let source: [u8; 6] = *frame.get(6..)?.first_chunk()?;
    let (vlan, untagged) = Vlan::split(frame);
    let packet = SlicedPacket::from_ethernet(untagged).ok()?;
    (packet.link_exts.is_empty() && source[0] & 1 == 0).then_some((source, vlan, packet))
}

fn arp(packet: &SlicedPacket) -> Option<ArpEthIpv4Packet> {
    match &packet.net {
        Some(NetSlice::Arp(arp)) => arp.to_packet().try_eth_ipv4().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCH: OwnedPort = OwnedPort {
        port: 0,
        mac: [2, 0, 0, 0, 0, 1],
        address: Ipv4Addr::new(10, 0, 0, 1),
    };
    const OTHER: OwnedPort = OwnedPort {
        port: 0,
        mac: [2, 0, 0, 0, 0, 2],
        address: Ipv4Addr::new(10, 0, 0, 2),
    };

    #[derive(Default)]
    struct SentFrames(Vec<Vec<u8>>);

    impl FrameSender for SentFrames {
        fn send_with(&mut self, _: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
            let mut frame = vec![0xaa; len];
            fill(&mut frame);
            self.0.push(frame);
        }

        fn flush(&mut self) {}
    }

    fn answers(frame: &[u8]) -> Vec<Vec<u8>> {
        let mut sent = SentFrames::default();
        SWITCH.answer(frame, &mut sent);
        sent.0
    }

    fn request_for(address: Ipv4Addr) -> Vec<u8> {
        let mut sent = SentFrames::default();
        OTHER.request_arp(address, Vlan::NONE, &mut sent);
        sent.0.remove(0)
    }

    fn ping(from: Ipv4Addr, to: Ipv4Addr) -> Vec<u8> {
        let mut frame = Vec::new();
        let builder = PacketBuilder::ethernet2(OTHER.mac, SWITCH.mac)
            .ipv4(from.octets(), to.octets(), 9)
            .icmpv4_echo_request(7, 8);
        builder.write(&mut frame, &[5; 40]).unwrap();
        frame
    }

    #[test]
    fn arp_is_answered_for_our_address_only_and_replies_are_not() {
        let reply = answers(&request_for(SWITCH.address)).remove(0);
        let expected = b"\x02\0\0\0\0\x02\x02\0\0\0\0\x01\x08\x06\0\x01\x08\0\x06\x04\0\x02\
            \x02\0\0\0\0\x01\x0a\0\0\x01\x02\0\0\0\0\x02\x0a\0\0\x02";
        assert_eq!(reply, [&expected[..], &[0; 18]].concat());
        assert_eq!(
            sender_of(&reply),
            Some((SWITCH.address, SWITCH.mac, Vlan::NONE))
        );
        assert!(answers(&request_for(Ipv4Addr::new(10, 0, 0, 3))).is_empty());
        let mut sent = SentFrames::default();
        OTHER.answer(&reply, &mut sent);
        assert!(sent.0.is_empty());
    }

    #[test]
    fn only_an_intact_ping_from_a_host_to_our_address_is_answered() {
        let mut good = ping(OTHER.address, SWITCH.address);
        assert_eq!(answers(&good)[0][38..], good[38..]);
        assert!(answers(&ping(OTHER.address, Ipv4Addr::BROADCAST)).is_empty());
        assert!(answers(&ping(Ipv4Addr::BROADCAST, SWITCH.address)).is_empty());
        good[50] ^= 1;
        assert!(answers(&good).is_empty());
    }

    #[test]
    fn a_request_with_one_tag_is_answered_with_it_and_one_with_two_is_not() {
        let tagged = |frame: &[u8]| [&frame[..12], b"\x81\0\0\x07", &frame[12..]].concat();
        for request in [
            request_for(SWITCH.address),
            ping(OTHER.address, SWITCH.address),
        ] {
            assert_eq!(answers(&tagged(&request)), [tagged(&answers(&request)[0])]);
            assert!(answers(&tagged(&tagged(&request))).is_empty());
        }
    }

    #[test]
    fn damaged_frames_get_at_most_one_reply_and_none_longer_than_themselves() {
        let mut random = fastrand::Rng::with_seed(1);
        let samples = [
            request_for(SWITCH.address),
            ping(OTHER.address, SWITCH.address),
        ];
        for round in 0..20_000 {
            let mut frame = samples[round % 2].clone();
            let at = random.usize(..frame.len());
            frame[at] = random.u8(..);
            frame.truncate(random.usize(..2 * frame.len()));
            let sent: usize = answers(&frame).iter().map(Vec::len).sum();
            assert!(sent <= frame.len().max(SHORTEST_FRAME), "{frame:?}");
        }
    }
}
