//! The load generator's ranks: an [`Endpoint`] each, as real ones have, all on one thread.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use wiresum_netio::random_bytes;
use wiresum_protocol::client::{
    CallQueue, Endpoint, GsoDiscovery, Handshake, JoinRequest, Leases, Socket,
};
use wiresum_protocol::wire::data::HEADER_LEN;
use wiresum_protocol::wire::frame::IP_UDP_LEN;
use wiresum_protocol::wire::{MAX_DATAGRAM, is_control};
use wiresum_protocol::{JobIdentity, JobKey, JobParams, Nonce, Rank, Time};

use crate::Error;
use crate::pattern::{PAYLOAD, RANKS};

/// For the join and for the lease, which must outlast a measurement from memory with no heartbeats.
const TIMEOUT: Duration = Duration::from_secs(20);
/// Leases take a lock, so they are not polled with every burst.
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(10);
const JOIN_POLL_INTERVAL: Duration = Duration::from_micros(100);

/// What carries the ranks' datagrams.
pub(crate) trait Ports {
    /// Hands each rank a burst of what has arrived, and polls it. Returns false if nothing had.
    fn step(&mut self, now: Time, members: &mut [Member<impl Handshake>; RANKS]) -> bool;
}

/// One rank. Its heartbeats share the socket of its data.
pub(crate) struct Member<H: Handshake> {
    endpoint: Endpoint<H>,
    leases: Arc<Leases>,
    next_lease_poll: Time,
    pub(crate) job: JobKey,
}

impl<H: Handshake> Member<H> {
    #[inline]
    pub(crate) fn handle(&mut self, now: Time, datagram: &[u8]) {
        if is_control(datagram) {
            self.leases.handle(now, datagram);
        }
        self.endpoint.handle(now, datagram);
    }

    #[inline]
    pub(crate) fn poll(&mut self, now: Time, socket: &mut impl Socket) {
        self.endpoint.poll(now, socket);
        if now >= self.next_lease_poll {
            self.next_lease_poll = now + LEASE_POLL_INTERVAL;
            self.leases.poll(now, socket);
            socket.flush();
        }
    }

    pub(crate) fn calls(&mut self) -> &mut CallQueue {
        self.endpoint.calls(self.job)
    }
}

/// All the ranks of a job.
pub(crate) struct Job<'a, P, H: Handshake> {
    ports: &'a mut P,
    origin: Instant,
    pub(crate) members: [Member<H>; RANKS],
    pub(crate) window: u16,
}

impl<'a, P: Ports, H: Handshake> Job<'a, P, H> {
    /// Starts a new job, whose window is `window` at most.
    pub(crate) fn join(ports: &'a mut P, window: u16) -> Result<Self, Error> {
        let id = random()?;
        let nonce = |rank| Nonce(id ^ rank as u64);
        let member = |rank| {
            let leases = Arc::new(Leases::new(Waker::noop().clone()));
            let gso = GsoDiscovery::new(nonce(RANKS + rank), None, MAX_DATAGRAM);
            let mut endpoint = Endpoint::new(gso, Arc::clone(&leases));
            let request = JoinRequest {
                identity: JobIdentity::named(&format!("bench-{id:016x}")),
                rank: Rank(rank as u16),
                offer: JobParams {
                    ranks: RANKS as u16,
                    window,
                    payload: PAYLOAD as u16,
                },
                mtu: (IP_UDP_LEN + HEADER_LEN + PAYLOAD) as u16,
                timeout: TIMEOUT,
                nonce: nonce(rank),
                key: None,
            };
            endpoint.join(Time::ZERO, request);
            Member {
                endpoint,
                leases,
                next_lease_poll: Time::ZERO,
                job: JobKey::default(),
            }
        };
        let mut job = Job {
            ports,
            origin: Instant::now(),
            members: std::array::from_fn(member),
            window,
        };
        (0..RANKS).try_for_each(|rank| job.finish_join(rank, nonce(rank)))?;
        Ok(job)
    }

    fn finish_join(&mut self, rank: usize, nonce: Nonce) -> Result<(), Error> {
        let membership = loop {
            let now = self.now();
            match self.members[rank].endpoint.finish_join(now, nonce) {
                Some(outcome) => break outcome.map_err(|why| Error::Join(why.to_string()))?,
                None if self.step(now) => {}
                None => std::thread::sleep(JOIN_POLL_INTERVAL),
            }
        };
        (self.members[rank].job, self.window) = (membership.job, membership.params.window);
        match usize::from(membership.params.payload) {
            PAYLOAD => Ok(()),
            payload => Err(Error::Join(format!(
                "the path carries {payload} bytes a packet, not {PAYLOAD}"
            ))),
        }
    }

    pub(crate) fn now(&self) -> Time {
        self.origin.elapsed()
    }

    /// See [`Ports::step`].
    #[inline]
    pub(crate) fn step(&mut self, now: Time) -> bool {
        self.ports.step(now, &mut self.members)
    }

    /// Tells the switch once, without waiting for its answer.
    pub(crate) fn leave(mut self) {
        let now = self.now();
        for member in &mut self.members {
            member.endpoint.leave(now, member.job);
            member.next_lease_poll = now;
        }
        self.step(now);
    }
}

pub(crate) fn random() -> Result<u64, Error> {
    let bytes = random_bytes().map_err(Error::io("get random bytes"))?;
    Ok(u64::from_le_bytes(bytes))
}
