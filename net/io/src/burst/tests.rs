//! A worker's port and the switch's socket, on loopback.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wiresum_protocol::client::{GsoSocket, Outbox, Socket};
use wiresum_protocol::switch::{Event, GsoReplies, Peer, Replies};
use wiresum_protocol::wire::data::{Header, Kind};
use wiresum_protocol::{JobKey, Rank, Seq};

use super::RecvBuffer;
use crate::{UdpPort, UdpServer, socket};

const LIMIT: Duration = Duration::from_secs(10);

struct SocketPair {
    server: UdpServer,
    port: UdpPort,
    received: RecvBuffer,
}

/// Runs that pass a batch's limits in count and in bytes, end short, grow, and stand alone.
fn datagrams() -> Vec<Vec<u8>> {
    let runs = [(70, 64), (1, 32), (8, 8960), (1, 96), (2, 64), (3, 1472)];
    let lengths = runs.into_iter().flat_map(|(count, len)| vec![len; count]);
    let datagram = |(index, len)| Vec::from_iter((0..len).map(|i| (index + 7 * i) as u8));
    lengths.enumerate().map(datagram).collect()
}

/// Without UDP checksums the kernel refuses batches.
fn refuse_batches(socket: impl AsFd) {
    socket::set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
}

impl SocketPair {
    /// Both ends are told that batches arrive.
    fn new(accepts: bool) -> SocketPair {
        let mut server = UdpServer::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mut port = UdpPort::open(server.address(), None).unwrap();
        if accepts {
            server.accept_batches();
        }
        server.count_queue_drops().unwrap();
        server.set_batching(port.local_address(), true);
        port.set_batching(true);
        SocketPair {
            server,
            port,
            received: RecvBuffer::default(),
        }
    }

    /// The datagrams, and the number of messages that they came in.
    fn at_switch(&mut self, count: usize) -> (Vec<Vec<u8>>, usize) {
        let (start, mut datagrams, mut messages) = (Instant::now(), Vec::new(), 0);
        while datagrams.len() < count && start.elapsed() < LIMIT {
            self.server.receive(&mut self.received);
            datagrams.extend(
                self.received
                    .iter()
                    .map(|(_, datagram)| datagram.bytes.to_vec()),
            );
            messages += self.received.message_count();
        }
        (datagrams, messages)
    }

    /// Returns the number of messages.
    fn up(&mut self, datagrams: &[Vec<u8>]) -> usize {
        datagrams.iter().for_each(|it| self.port.send(it));
        self.port.flush();
        let (arrived, messages) = self.at_switch(datagrams.len());
        assert!(arrived == datagrams);
        messages
    }

    fn down(&mut self, datagrams: &[Vec<u8>]) {
        let to = Peer::new(self.port.local_address(), Ipv4Addr::LOCALHOST);
        (datagrams.iter()).for_each(|it| self.server.send(to, it, &[]));
        self.server.flush();
        let (start, mut arrived) = (Instant::now(), Vec::new());
        while arrived.len() < datagrams.len() && start.elapsed() < LIMIT {
            self.port.receive(wiresum_protocol::Time::ZERO, |it| {
                arrived.push(it.bytes.to_vec())
            });
        }
        assert!(arrived == datagrams);
    }
}

#[test]
fn batches_carry_every_datagram_whole_and_in_order() {
    let mut pair = SocketPair::new(true);
    assert_eq!(pair.up(&datagrams()), 6);
    pair.down(&datagrams());
}

#[test]
fn a_switch_that_asks_for_no_batches_gets_single_datagrams() {
    let mut pair = SocketPair::new(false);
    assert_eq!(pair.up(&datagrams()), datagrams().len());
    pair.down(&datagrams());
}

#[test]
fn a_port_sends_singly_when_told_to() {
    let mut pair = SocketPair::new(true);
    pair.port.set_batching(false);
    assert_eq!(pair.up(&datagrams()), datagrams().len());
}

#[test]
fn a_batch_that_the_kernel_refuses_goes_singly() {
    let mut pair = SocketPair::new(true);
    refuse_batches(&pair.server);
    pair.down(&datagrams());
    assert_eq!(pair.server.losses().read().dropped(), 0);
    refuse_batches(&pair.port);
    assert_eq!(pair.up(&datagrams()), datagrams().len());
}

#[test]
fn shared_replies_are_batched_only_for_those_who_take_batches() {
    let mut pairs = [(); 3].map(|()| SocketPair::new(true));
    let peers = [1, 2].map(|i| Peer::new(pairs[i].server.address(), Ipv4Addr::LOCALHOST));
    let (sender, sums) = (&mut pairs[0].server, &datagrams()[..20]);
    sender.set_batching(peers[0].remote, true);
    (sums.iter()).for_each(|sum| sender.send_to_all(peers.map(Into::into).iter(), sum, &[]));
    sender.flush();
    assert_eq!(pairs[1].at_switch(20), (sums.to_vec(), 1));
    assert_eq!(pairs[2].at_switch(20), (sums.to_vec(), 20));
}

#[test]
fn a_short_batch_that_came_as_one_datagram_does_not_pass_for_a_contribution() {
    let mut pair = SocketPair::new(true);
    let packets = [0, 1].map(|seq| {
        let header = Header::new(Kind::Contribution, JobKey::default(), Rank(0), Seq(seq), 0);
        header.with_payload(&[0; 64])
    });
    assert_eq!(pair.up(&packets), 1);
    assert_eq!(pair.up(&packets[..1]), 1);
    pair.port.send_alone(&packets.concat());
    assert_eq!(Header::parse(&pair.at_switch(1).0[0]), None);
}

#[test]
fn echoes_are_never_batched() {
    let [mut sender, mut receiver] = [(); 2].map(|()| SocketPair::new(true));
    let to = Peer::new(receiver.server.address(), Ipv4Addr::LOCALHOST);
    sender.server.set_batching(to.remote, true);
    for kind in [7, 7, 2, 2, 7] {
        sender.server.send(to, &[b'W', 2, kind], &[0; 61]);
    }
    sender.server.flush();
    assert_eq!(receiver.at_switch(5).1, 4);
}

#[test]
fn refused_replies_count_by_the_datagram() {
    let mut pair = SocketPair::new(true);
    // The socket may not broadcast.
    let forbidden = "127.255.255.255:9".parse().unwrap();
    pair.server.set_batching(forbidden, true);
    let to = Peer::new(forbidden, Ipv4Addr::LOCALHOST);
    (0..5).for_each(|_| pair.server.send(to, &[0; 64], &[]));
    pair.down(&datagrams());
    let losses = pair.server.losses().read();
    assert_eq!((losses[Event::TxError], losses.dropped()), (5, 5));
}

#[test]
fn a_peer_that_has_gone_costs_the_others_no_reply_and_leaves_the_socket_idle() {
    let mut pair = SocketPair::new(true);
    // It holds the port and takes only its own datagrams, so ours bring ICMP errors.
    let gone = UdpSocket::bind("127.0.0.1:0").unwrap();
    gone.connect(gone.local_addr().unwrap()).unwrap();
    let to = Peer::new(socket::local_address(&gone).unwrap(), Ipv4Addr::LOCALHOST);
    for count in 1..4 {
        (0..count).for_each(|_| pair.server.send(to, &[0; 64], &[]));
        pair.down(&datagrams());
    }
    pair.server.send(to, &[0; 64], &[]);
    pair.server.flush();
    pair.server.receive(&mut pair.received);
    let mut sources = [PollFd::new(&pair.server, PollFlags::IN)];
    assert_eq!(poll(&mut sources, Some(&Timespec::default())), Ok(0));
    assert_eq!(pair.server.losses().read().dropped(), 0);
}
