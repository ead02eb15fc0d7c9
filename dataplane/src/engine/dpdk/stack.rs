//! What the engine does with frames that are not its datagrams, and with peers it has no next hop
//! for.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use etherparse::{Ethernet2Slice, IpNumber, Ipv4HeaderSlice, UdpHeaderSlice};
use wiresum_netio::neighbour::{OwnedPort, sender_of};
use wiresum_netio::{FrameSender, SharedSender};
use wiresum_protocol::NextHop;
use wiresum_protocol::switch::Peer;
use wiresum_protocol::wire::frame::{DatagramSum, Flow, Vlan};

use crate::engine::frame_io::{NetworkStack, send_datagram};

/// The least time between two ARP requests.
const ARP_INTERVAL: Duration = Duration::from_millis(200);

/// A clone is for another thread.
#[derive(Clone)]
pub struct DpdkStack {
    pub udp_port: u16,
    pub owned: Vec<OwnedPort>,
    /// Where to look for the switch upstream.
    pub vlan: Vlan,
    /// It finds the way by the host's routes.
    pub kernel: Option<SharedSender>,
    /// Shared, because an ARP reply may arrive on any queue.
    pub upstream: Arc<Mutex<Option<ArpEntry>>>,
    pub damaged: Arc<AtomicU64>,
}

/// For the MAC address of the switch upstream.
pub struct ArpEntry {
    address: Ipv4Addr,
    asked: Instant,
    found: Option<NextHop>,
}

impl DpdkStack {
    fn entry(&self) -> MutexGuard<'_, Option<ArpEntry>> {
        self.upstream.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Goes on asking while it is called, so that a peer which has changed its NIC is found again.
    fn next_hop_to(&self, address: Ipv4Addr, sender: &mut impl FrameSender) -> Option<NextHop> {
        let mut entry = self.entry();
        let same = entry.as_ref().filter(|entry| entry.address == address);
        let found = same.and_then(|entry| entry.found);
        if entry
            .as_ref()
            .is_none_or(|entry| entry.asked.elapsed() >= ARP_INTERVAL)
        {
            self.owned
                .iter()
                .for_each(|us| us.request_arp(address, self.vlan, sender));
            let asked = Instant::now();
            *entry = Some(ArpEntry {
                address,
                asked,
                found,
            });
        }
        found
    }

    fn learn(&self, us: &OwnedPort, frame: &[u8]) {
        if let Some((address, remote_mac, vlan)) = sender_of(frame)
            && vlan == self.vlan
            && let Some(entry) = self.entry().as_mut().filter(|it| it.address == address)
        {
            entry.found = Some(NextHop {
                port: us.port,
                remote_mac,
                local_mac: us.mac,
                vlan,
                roce: None,
            });
        }
    }

    /// Whether it is for our UDP port, but cut short, a fragment, or has IP options.
    fn is_damaged(&self, frame: &[u8]) -> bool {
        let port = || {
            let packet = Ethernet2Slice::from_slice_without_fcs(Vlan::split(frame).1)
                .ok()?
                .payload_slice();
            let ip = Ipv4HeaderSlice::from_slice(packet).ok()?;
            let udp = UdpHeaderSlice::from_slice(&packet[ip.slice().len()..]).ok()?;
            (ip.protocol() == IpNumber::UDP).then(|| udp.destination_port())
        };
        port() == Some(self.udp_port) && Flow::parse(frame).is_none()
    }
}

impl NetworkStack for DpdkStack {
    fn other_frame(&mut self, port: u8, frame: &[u8], sender: &mut impl FrameSender) {
        if self.is_damaged(frame) {
            self.damaged.fetch_add(1, Ordering::Relaxed);
        } else if let Some(us) = self.owned.iter().find(|us| us.port == port) {
            us.answer(frame, sender);
            self.learn(us, frame);
        }
    }

    fn send_routed(&mut self, to: Peer, datagram: &[u8], sender: &mut impl FrameSender) {
        if let Some(kernel) = &self.kernel {
            kernel.send_to(datagram, to.remote);
        }
        if !self.owned.is_empty()
            && let Some(next_hop) = self.next_hop_to(*to.remote.ip(), sender)
        {
            let sum = DatagramSum::of(datagram);
            send_datagram(to, next_hop, self.udp_port, [datagram, &[]], sum, sender);
        }
    }
}
