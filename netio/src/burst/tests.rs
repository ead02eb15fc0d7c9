//! A worker's port and the switch's socket, on loopback.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use wiresum_protocol::client::Outbox;
use wiresum_protocol::switch::{Peer, Replies};
use wiresum_protocol::wire::data::{Header, Kind};

use super::Inbox;
use crate::{Port, Server, UdpPort, socket};

const LIMIT: Duration = Duration::from_secs(10);

struct Link {
    server: Server,
    port: UdpPort,
    inbox: Inbox,
}

/// Runs that pass a batch's limits in count and in bytes, end short, grow, and stand alone.
fn datagrams() -> Vec<Vec<u8>> {
    let runs = [(70, 64), (1, 32), (8, 8960), (1, 96), (2, 64), (3, 1472)];
    let lengths = runs.into_iter().flat_map(|(count, len)| vec![len; count]);
    let datagram = |(place, len)| Vec::from_iter((0..len).map(|i| (place + 7 * i) as u8));
    lengths.enumerate().map(datagram).collect()
}

/// Without UDP checksums the kernel refuses batches.
fn refuse_batches(socket: impl AsFd) {
    socket::set_option(socket, libc::SOL_SOCKET, libc::SO_NO_CHECK, 1).unwrap();
}

impl Link {
    /// `echo` gives what the switch takes the trial's datagrams for.
    fn new(accepts: bool, echo: fn(Vec<Vec<u8>>) -> Vec<Vec<u8>>) -> Link {
        let mut server = Server::bind(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = UdpPort::open(server.address(), None).unwrap();
        let inbox = Inbox::default();
        if accepts {
            server.accept_batches();
        }
        let mut link = Link {
            server,
            port,
            inbox,
        };
        link.port.try_batches();
        let echoes = echo(link.at_switch(2).0).into_iter().map(|probe| {
            let ((header, payload), kind) = (Header::parse(&probe).unwrap(), Kind::Echo);
            Header { kind, ..header }.with_payload(payload)
        });
        link.down(&Vec::from_iter(echoes));
        link
    }

    /// The datagrams, and the number of messages that they came in.
    fn at_switch(&mut self, count: usize) -> (Vec<Vec<u8>>, usize) {
        let (start, mut datagrams, mut messages) = (Instant::now(), Vec::new(), 0);
        while datagrams.len() < count && start.elapsed() < LIMIT {
            self.server.receive(&mut self.inbox);
            datagrams.extend(self.inbox.iter().map(|(_, datagram)| datagram.to_vec()));
            messages += self.inbox.messages().len();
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
            self.port.receive(|it| arrived.push(it.to_vec()));
        }
        assert!(arrived == datagrams);
    }
}

#[test]
fn batches_carry_every_datagram_whole_and_in_order() {
    let mut link = Link::new(true, |probes| probes);
    assert_eq!(link.up(&datagrams()), 6);
    link.down(&datagrams());
}

#[test]
fn a_switch_that_asks_for_no_batches_gets_single_datagrams() {
    let mut link = Link::new(false, |probes| probes);
    assert_eq!(link.up(&datagrams()), datagrams().len());
    link.down(&datagrams());
}

#[test]
fn a_switch_that_took_the_trial_for_one_datagram_gets_no_batch() {
    let mut link = Link::new(true, |probes| vec![probes.concat()]);
    assert_eq!(link.up(&datagrams()), datagrams().len());
}

#[test]
fn a_batch_that_the_kernel_refuses_goes_singly() {
    let mut link = Link::new(true, |probes| probes);
    refuse_batches(&link.server);
    link.down(&datagrams());
    refuse_batches(link.port.sources()[0]);
    assert_eq!(link.up(&datagrams()), datagrams().len());
}

#[test]
fn shared_replies_are_batched_only_for_those_who_batch() {
    let mut links = [(); 3].map(|()| Link::new(true, |probes| probes));
    let peers = [1, 2].map(|i| Peer::new(links[i].server.address(), Ipv4Addr::LOCALHOST));
    let (sender, sums) = (&mut links[0].server, &datagrams()[..20]);
    sender.batch_to(peers[0].remote);
    (sums.iter()).for_each(|sum| sender.send_to_all(peers.into_iter(), sum, &[]));
    sender.flush();
    assert_eq!(links[1].at_switch(20), (sums.to_vec(), 1));
    assert_eq!(links[2].at_switch(20), (sums.to_vec(), 20));
}
