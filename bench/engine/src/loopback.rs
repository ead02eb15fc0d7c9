//! The `udp` engine and a UDP reflector on loopback, which need no privileges.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::{Duration, Instant};

use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_netio::{FramePorts, FrameSender, RecvBuffer, UdpServer, sleep_until_readable};
use wiresum_protocol::Nonce;
use wiresum_protocol::client::{GsoDiscovery, GsoSocket};
use wiresum_protocol::switch::{GsoReplies, Peer, Replies};
use wiresum_protocol::wire::frame::{Flow, HEADERS_LEN, Station, Vlan};
use wiresum_protocol::wire::{MAX_DATAGRAM, is_control};

use crate::generator::{self, Load, RoundStats, Target};
use crate::harness::{Harness, Threads};
use crate::members::{Flows, destination_rank, random};
use crate::{Error, PAYLOAD, RANKS, cpu};

const ANY_PORT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);

pub(crate) struct Loopback(pub(crate) Threads);

impl Harness for Loopback {
    fn ports(&self) -> &'static str {
        "loopback"
    }

    fn round(&mut self, load: Load) -> Result<RoundStats, Error> {
        let generate = |switch| {
            let mut sockets = Sockets::open(switch, load.target)?;
            let flows = sockets.sender.flows;
            generator::run(&mut sockets, &flows, load)
        };
        match load.target {
            Target::Engine => self.0.with_switch(open_switch, generate),
            Target::Forwarder { .. } => self.0.with_forwarder(|| {
                let (mut server, mut received) = (bind()?, RecvBuffer::default());
                let address = server.address();
                let step = || reflect(&mut server, &mut received);
                self.0.forward(step, || generate(address))
            }),
        }
    }

    fn idle_share(&mut self, span: Duration) -> Result<f64, Error> {
        self.0
            .with_switch(open_switch, |_| Ok(cpu::own_share(span)))
    }
}

fn bind() -> Result<UdpServer, Error> {
    let mut server = UdpServer::bind(ANY_PORT).map_err(Error::io("open a UDP socket"))?;
    server.accept_batches();
    Ok(server)
}

fn open_switch() -> Result<Switch, wiresum_dataplane::Error> {
    Switch::open(&Config::new(Engine::Udp, ANY_PORT))
}

/// The forwarder has the engine's socket and bursts, and never sleeps.
fn reflect(server: &mut UdpServer, received: &mut RecvBuffer) {
    server.receive(received);
    let mut last = None;
    for (from, datagram) in received.iter() {
        if last.replace(from) != Some(from) {
            server.set_batching(from.remote, true);
        }
        server.send(from, datagram, &[]);
    }
    server.flush();
}

/// A socket for each rank, dressed as a port that moves frames.
struct Sockets {
    received: RecvBuffer,
    frame: Vec<u8>,
    sender: SocketSender,
    /// One for each rank, to ask the engine for batches. A reflector needs none.
    batchers: Vec<GsoDiscovery>,
    origin: Instant,
}

/// One rank's socket, and the switch.
struct BatchPort<'a>(&'a mut UdpServer, Peer);

impl GsoSocket for BatchPort<'_> {
    fn send_alone(&mut self, datagram: &[u8]) {
        self.0.flush();
        self.0.send(self.1, datagram, &[]);
        self.0.flush();
    }

    fn send_batch(&mut self, bytes: &[u8], segment: usize) -> bool {
        self.0.send_batch(self.1, bytes, segment)
    }

    fn set_batching(&mut self, on: bool) {
        self.0.set_batching(self.1.remote, on);
    }
}

struct SocketSender {
    flows: Flows,
    sockets: Vec<UdpServer>,
    frame: Vec<u8>,
}

impl Sockets {
    fn open(switch: SocketAddrV4, target: Target) -> Result<Sockets, Error> {
        let mut sockets = (0..RANKS).map(|_| bind()).collect::<Result<Vec<_>, _>>()?;
        let mut batchers = Vec::new();
        for socket in &mut sockets {
            if matches!(target, Target::Engine) {
                let mut gso = GsoDiscovery::new(Nonce(random()?), None, MAX_DATAGRAM);
                gso.start(PAYLOAD as u16);
                batchers.push(gso);
            } else {
                socket.set_batching(switch, true);
            }
        }
        let station = |address| Station {
            mac: [0; 6],
            address,
        };
        let flows = std::array::from_fn(|rank| Flow {
            vlan: Vlan::NONE,
            source: station(sockets[rank].address()),
            destination: station(switch),
        });
        let frame = vec![0; HEADERS_LEN + MAX_DATAGRAM];
        Ok(Sockets {
            received: RecvBuffer::default(),
            frame: frame.clone(),
            sender: SocketSender {
                flows,
                sockets,
                frame,
            },
            batchers,
            origin: Instant::now(),
        })
    }
}

impl FramePorts for Sockets {
    type Sender = SocketSender;

    fn receive(&mut self, mut visit: impl FnMut(u8, &[u8], &mut SocketSender)) -> usize {
        let (now, mut count) = (self.origin.elapsed(), 0);
        for rank in 0..RANKS {
            self.sender.sockets[rank].receive(&mut self.received);
            let flow = self.sender.flows[rank].reversed();
            let mut gso = self.batchers.get_mut(rank);
            if let Some(gso) = gso.as_mut().filter(|it| it.deadline() <= now) {
                let switch = Peer::new(flow.source.address, *flow.destination.address.ip());
                gso.poll(now, &mut BatchPort(&mut self.sender.sockets[rank], switch));
            }
            for (_, datagram) in self.received.iter() {
                if is_control(datagram) && gso.as_mut().is_some_and(|it| it.handle(now, datagram)) {
                    continue;
                }
                self.frame.clear();
                self.frame.extend(flow.headers(datagram.len()));
                self.frame.extend(datagram);
                visit(0, &self.frame, &mut self.sender);
                count += 1;
            }
        }
        count
    }

    fn sender(&mut self) -> &mut SocketSender {
        &mut self.sender
    }

    fn sleep(&mut self, limit: Duration, _: bool) {
        sleep_until_readable(&self.sender.sockets, limit);
    }
}

impl FrameSender for SocketSender {
    fn send_with(&mut self, _: u8, len: usize, fill: impl FnOnce(&mut [u8])) {
        let frame = &mut self.frame[..len];
        fill(frame);
        if let Some((flow, datagram)) = Flow::parse(frame)
            && let Some(rank) = destination_rank(&self.flows, &flow.reversed())
        {
            let to = Peer::new(flow.destination.address, *flow.source.address.ip());
            self.sockets[rank].send(to, datagram, &[]);
        }
    }

    fn flush(&mut self) {
        self.sockets.iter_mut().for_each(UdpServer::flush);
    }
}
