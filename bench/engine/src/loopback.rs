//! The `udp` engine and a UDP reflector on loopback, which need no privileges.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_dataplane::{Config, Engine, Switch};
use wiresum_netio::{RecvBuffer, UdpPort, UdpServer};
use wiresum_protocol::Time;
use wiresum_protocol::client::{GsoSocket, Socket};
use wiresum_protocol::switch::{GsoReplies, Replies};

use crate::generator::{self, Load, RoundStats, Target};
use crate::harness::{Harness, Threads};
use crate::members::{Ports, Rank};
use crate::pattern::RANKS;
use crate::{Error, cpu};

const ANY_PORT: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0);

pub(crate) struct Loopback(pub(crate) Threads);

impl Harness for Loopback {
    fn ports(&self) -> &'static str {
        "loopback"
    }

    fn round(&mut self, load: Load) -> Result<RoundStats, Error> {
        let generate = |switch| generator::run(&mut Sockets::open(switch, load.target)?, load);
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
    let mut config = Config::new(Engine::Udp, ANY_PORT);
    config.cores = Some(1);
    Switch::open(&config)
}

/// The forwarder has the engine's socket and bursts, and never sleeps.
fn reflect(server: &mut UdpServer, received: &mut RecvBuffer) {
    server.receive(received);
    let mut last = None;
    for (from, datagram) in received.iter() {
        if last.replace(from) != Some(from) {
            server.set_batching(from.remote, true);
        }
        server.send(from, datagram.bytes, &[]);
    }
    server.flush();
}

/// A socket for each rank.
struct Sockets(Vec<UdpPort>);

impl Sockets {
    fn open(switch: SocketAddrV4, target: Target) -> Result<Sockets, Error> {
        let open = |_| {
            let mut port = UdpPort::open_from(ANY_PORT, switch, None).map_err(Error::setup)?;
            // An endpoint tries batches with a switch first, which a reflector cannot take part in.
            port.set_batching(target != Target::Engine);
            Ok(port)
        };
        (0..RANKS).map(open).collect::<Result<_, _>>().map(Sockets)
    }
}

impl Ports for Sockets {
    fn step(&mut self, now: Time, members: &mut [impl Rank; RANKS]) -> bool {
        let mut received = false;
        for (member, port) in members.iter_mut().zip(&mut self.0) {
            received |= port.receive(now, |datagram| member.handle(now, datagram));
            member.poll(now, port);
        }
        received
    }
}
