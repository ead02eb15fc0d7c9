//! The `afxdp` transport: RoCE frames made in software.
//!
//! No result may be lost, so there is a socket on every receive queue from the start.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, slice, thread};

use wiresum_netio::{FramePorts, FrameSender, Interface, Topology, UmemConfig, XskPorts, XskSet};
use wiresum_protocol::mpitofino::WINDOW;
use wiresum_protocol::mpitofino::packet::{FRAME_LEN, Header, LOW_24, Opcode, WORDS};
use wiresum_protocol::wire::frame::{Flow, Station, Vlan};
use wiresum_protocol::wire::roce::UDP_PORT;

use crate::Error;
use crate::link::Link;

const UMEM: UmemConfig = UmemConfig {
    receive: 2 * WINDOW as u32,
    send: 2 * WINDOW as u32,
};
/// The kernel asks three times, a second apart.
const ARP_TIMEOUT: Duration = Duration::from_secs(3);
const DISCARD_PORT: u16 = 9;

pub struct AfXdpLink {
    ports: XskPorts,
    /// It holds the XDP program.
    _set: XskSet,
    interface: Interface,
    ring_frames: Option<usize>,
    /// Its destination is known once the link is connected.
    flow: Flow,
    queue_pair: u32,
    fabric_queue_pair: u32,
    /// Of the next packet in each direction.
    send_psn: u32,
    receive_psn: u32,
}

impl AfXdpLink {
    /// The port of `local` serves as the queue pair's number, and so differs from the last launch's.
    pub fn open(
        local: SocketAddrV4,
        switch: Ipv4Addr,
        interface: Interface,
    ) -> Result<AfXdpLink, Error> {
        let network = Topology::read()?;
        if network.is_local(switch) {
            return Err(wiresum_netio::Error::SwitchIsLocal.into());
        }
        let (port, vlan) = network.port_below(&interface)?;
        let (address, subnets) = ([*local.ip()], network.subnets(port.index));
        let hooks = Vec::from_iter(
            network
                .members(port.index)
                .map(|it| (it.index, &subnets[..])),
        );
        let mut set = XskSet::open_sized(&[port], &address, UDP_PORT, 1, |_, _| UMEM)?;
        if vlan != Vlan::NONE {
            let updated = set.listener().update(&address, &hooks);
            updated.map_err(wiresum_netio::Error::from)?;
        }
        let source = Station {
            mac: interface.mac()?,
            address: local,
        };
        Ok(AfXdpLink {
            ports: set.shares.remove(0),
            _set: set,
            ring_frames: network.receive_ring_below(slice::from_ref(&interface)),
            interface,
            flow: Flow {
                source,
                destination: source,
                vlan,
            },
            queue_pair: local.port().into(),
            fabric_queue_pair: 0,
            send_psn: 0,
            receive_psn: 0,
        })
    }

    /// Has the kernel look `host` up, by sending it an empty datagram.
    fn find_mac(&self, host: Ipv4Addr) -> Option<[u8; 6]> {
        let socket = UdpSocket::bind((*self.flow.source.address.ip(), 0)).ok()?;
        socket.send_to(&[], (host, DISCARD_PORT)).ok()?;
        let deadline = Instant::now() + ARP_TIMEOUT;
        loop {
            let table = fs::read_to_string("/proc/thread-self/net/arp").ok()?;
            let found = find_neighbour(&table, host, &self.interface.name);
            if found.is_some() || Instant::now() >= deadline {
                return found;
            }
            thread::sleep(Duration::from_millis(2));
        }
    }
}

/// An entry that is not complete has no flags.
fn find_neighbour(table: &str, host: Ipv4Addr, interface: &str) -> Option<[u8; 6]> {
    table.lines().find_map(|line| {
        let [address, _, flags, mac, _, device] = Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let is_wanted = address.parse() == Ok(host) && device == interface && flags != "0x0";
        let bytes = mac.split(':').map(|it| u8::from_str_radix(it, 16).ok());
        let bytes: Vec<u8> = bytes.collect::<Option<_>>().filter(|_| is_wanted)?;
        bytes.try_into().ok()
    })
}

impl Link for AfXdpLink {
    const FLUSH_IS_WAITING: bool = true;

    fn queue_pair(&self) -> u32 {
        self.queue_pair
    }

    fn ring_frames(&self) -> Option<usize> {
        self.ring_frames
    }

    fn connect(&mut self, fabric: Ipv4Addr, queue_pair: u32) -> Result<(), Error> {
        let mac = self.find_mac(fabric).ok_or_else(|| Error::NoNeighbour {
            fabric,
            interface: self.interface.name.clone(),
        })?;
        self.flow.destination = Station {
            mac,
            address: SocketAddrV4::new(fabric, UDP_PORT),
        };
        self.fabric_queue_pair = queue_pair;
        Ok(())
    }

    #[inline]
    fn send(&mut self, words: &[i32], packets: usize) -> Result<(), Error> {
        let (sender, mut parts) = (self.ports.sender(), words.chunks(WORDS));
        for index in 0..packets {
            let header = Header {
                opcode: Opcode::of(index, packets),
                queue_pair: self.fabric_queue_pair,
                psn: self.send_psn,
            };
            self.send_psn = (self.send_psn + 1) & LOW_24;
            let part = parts.next().unwrap_or_default();
            let fill = |frame: &mut [u8]| header.write(&self.flow, part, frame);
            sender.send_on(0, self.flow.vlan, FRAME_LEN, fill);
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self) -> Result<(), Error> {
        self.ports.sender().flush();
        Ok(())
    }

    #[inline]
    fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> Result<(), Error> {
        let (fabric, mut gap) = (*self.flow.destination.address.ip(), None);
        self.ports.receive(|_, frame, _| {
            let result = Flow::parse(frame)
                .filter(|(flow, _)| *flow.source.address.ip() == fabric)
                .and_then(|(_, datagram)| Header::parse(frame, datagram).ok())
                .filter(|(header, _)| header.queue_pair == self.queue_pair);
            let Some((Header { psn, .. }, payload)) = result else {
                return;
            };
            if psn == self.receive_psn {
                self.receive_psn = (psn + 1) & LOW_24;
                visit(payload);
            } else {
                gap.get_or_insert((self.receive_psn, psn));
            }
        });
        gap.map_or(Ok(()), |(expected, got)| Err(Error::Gap { expected, got }))
    }

    fn sleep(&mut self, limit: Duration) -> Result<(), Error> {
        self.ports.sleep(limit, true);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_entry_on_the_interface_gives_a_neighbour() {
        let table = "\
IP address       HW type     Flags       HW address            Mask     Device
10.0.0.1         0x1         0x0         00:00:00:00:00:00     *        eth0
10.0.0.1         0x1         0x2         02:80:00:00:04:0a     *        eth1
";
        let find = |last, interface| find_neighbour(table, [10, 0, 0, last].into(), interface);
        assert_eq!(find(1, "eth1"), Some([2, 0x80, 0, 0, 4, 10]));
        assert_eq!((find(1, "eth0"), find(2, "eth1")), (None, None));
    }
}
