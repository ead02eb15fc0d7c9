//! A switch and memberships to test with.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_protocol::client::Membership;
use wiresum_protocol::switch::{Dataplane, JobSpec, Limits, Peer, Registry, Tables};
use wiresum_protocol::wire::control::{Join, Message, Welcome};
use wiresum_protocol::wire::is_control;
use wiresum_protocol::{JobId, JobKey, Nonce, Rank, Shape, Time, Token};

pub const LIMITS: Limits = Limits {
    engine: "test",
    max_payload: 1440,
    queue_bytes: 1 << 20,
};

pub const JOB: JobKey = JobKey {
    id: JobId(0x0102),
    token: Token(0x1112_1314_1516_1718),
};

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn peer(port: u16) -> Peer {
    Peer {
        remote: SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), port),
        local: Ipv4Addr::new(192, 0, 2, 254),
    }
}

pub fn shape(ranks: u16) -> Shape {
    Shape {
        ranks,
        window: 4,
        payload: 64,
    }
}

/// A job in which rank `r` is at `peer(r)`.
pub fn running_job(shape: Shape) -> (Tables, Vec<Membership>) {
    let key = JobKey {
        id: JobId(3),
        ..JOB
    };
    let mut tables = Tables::new(LIMITS);
    let peers = (0..shape.ranks).map(peer).collect();
    tables.install(&JobSpec { key, shape, peers }).unwrap();
    let membership = |rank| Membership {
        job: key,
        rank: Rank(rank),
        shape,
        engine: LIMITS.engine.to_owned(),
        timeout: ms(3000),
        heartbeat: ms(100),
        round_trip: Duration::from_micros(50),
    };
    (tables, (0..shape.ranks).map(membership).collect())
}

/// The first request of a process, whose port is its nonce.
pub fn join(port: u16, rank: u16, ranks: u16) -> Join {
    Join {
        nonce: Nonce(port.into()),
        cookie: 0,
        roll: 0,
        rank: Rank(rank),
        offer: shape(ranks),
        timeout_ms: 30_000,
        name: "job".to_owned(),
    }
}

pub struct Switch {
    pub now: Time,
    pub registry: Registry,
    pub tables: Tables,
}

impl Switch {
    pub fn start() -> Switch {
        Switch {
            now: Time::ZERO,
            registry: Registry::new(Time::ZERO, [7; 16]),
            tables: Tables::new(LIMITS),
        }
    }

    pub fn handle(&mut self, from: Peer, datagram: &[u8]) -> Vec<(Peer, Vec<u8>)> {
        let (tables, mut out) = (&mut self.tables, Vec::new());
        match is_control(datagram) {
            true => self
                .registry
                .handle(self.now, from, datagram, tables, &mut out),
            false => tables.handle(from, datagram, &mut out),
        }
        out
    }

    /// The reply that goes back to the sender.
    pub fn ask(&mut self, from: Peer, request: &Message) -> Option<Message> {
        let replies = self.handle(from, &request.to_bytes());
        let (_, reply) = replies.iter().find(|(to, _)| *to == from)?;
        Some(Message::parse(reply).unwrap())
    }

    /// Sends `join` once, as a process that then takes in the reply.
    pub fn repeat(&mut self, join: &mut Join) -> Message {
        let reply = self.ask(peer(join.nonce.0 as u16), &Message::Join(join.clone()));
        match reply {
            Some(Message::Retry { cookie, .. }) => join.cookie = cookie,
            Some(Message::Waiting { roll, .. }) => join.roll = roll,
            _ => {}
        }
        reply.unwrap()
    }

    /// Takes live processes through to their welcome.
    pub fn form(&mut self, joins: &mut [Join]) -> Welcome {
        for _ in 0..8 {
            for join in joins.iter_mut() {
                if let Message::Welcome(welcome) = self.repeat(join) {
                    return welcome;
                }
            }
        }
        panic!("the job did not start");
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += wiresum_protocol::switch::TICK;
            self.registry.tick(self.now, &mut self.tables);
        }
    }
}
