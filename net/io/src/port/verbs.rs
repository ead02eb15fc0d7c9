//! The `verbs` transport: each datagram is one SEND on an RDMA device's queue pair.

use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use wiresum_protocol::Time;
use wiresum_protocol::client::{Outbox, Socket};
use wiresum_protocol::wire::Received;
use wiresum_protocol::wire::frame::IP_UDP_LEN;
use wiresum_protocol::wire::roce::MIN_PATH_MTU;

use super::{PollFds, Port, Route, UdpPort};
use crate::verbs::{self, Device, QueuePair, QueueSizes};
use crate::{Error, RoundTrip, Timestamps};

/// The largest window. With the smallest packets it covers 20 µs at 100 Gbit/s.
const CAPACITY: usize = 512;
/// For what comes beside a full window: control messages, and sums that were sent again.
const SPARE_RECEIVES: usize = 64;
const SEND_DEPTH: usize = 128;

pub struct VerbsPort {
    state: State,
    pair: QueuePair,
    switch: Ipv4Addr,
    interface_mtu: usize,
    sources: PollFds,
}

enum State {
    /// Plain UDP, until the switch has answered. Connecting needs its MAC address, which a switch
    /// that starts late has yet to give, and silence could not tell a missing switch from one
    /// that speaks another protocol.
    Plain(Box<UdpPort>),
    Connected,
    /// Nothing moves any more, so the job times out, and asks for this cause.
    Failed(Option<Error>),
}

/// The queue pair of a rank, not yet connected.
pub fn rank_queue_pair(device: Device) -> Result<QueuePair, verbs::Error> {
    device.gid().check_path_mtu(MIN_PATH_MTU)?;
    let sizes = QueueSizes {
        message: device.gid().path_mtu,
        send: SEND_DEPTH,
        receive: CAPACITY + SPARE_RECEIVES,
    };
    QueuePair::new(device, sizes)
}

impl VerbsPort {
    pub fn open(route: Route) -> Result<VerbsPort, Error> {
        let device = Device::towards(route.switch, *route.local.ip(), route.interface)?;
        let plain = UdpPort::open_from(route.local, route.switch, route.interface)?;
        Ok(VerbsPort {
            pair: rank_queue_pair(device)?,
            switch: *route.switch.ip(),
            interface_mtu: plain.interface_mtu(),
            sources: plain.sources().clone(),
            state: State::Plain(Box::new(plain)),
        })
    }

    /// The switch answers to whichever queue pair it is sent to, so both ends take our number.
    #[cold]
    fn connect(&mut self) -> Result<(), Error> {
        let (number, path_mtu) = (self.pair.number(), self.pair.gid().path_mtu);
        self.pair.connect(self.switch, number, path_mtu)?;
        self.sources = PollFds::new([self.pair.as_fd()])?;
        self.state = State::Connected;
        Ok(())
    }

    #[inline]
    fn unless_failed<T>(&mut self, outcome: Result<T, impl Into<Error>>) -> Option<T> {
        outcome.map_err(|error| self.fail(error.into())).ok()
    }

    #[cold]
    fn fail(&mut self, error: Error) {
        tracing::warn!("the verbs transport has stopped: {error}");
        self.state = State::Failed(Some(error));
        // The channel of a device that has gone is always readable.
        self.sources = PollFds::timer(Duration::MAX);
    }
}

impl Outbox for VerbsPort {
    #[inline]
    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        match &mut self.state {
            State::Connected => {
                let sent = self.pair.send_with(len, fill);
                self.unless_failed(sent);
            }
            State::Plain(socket) => socket.send_with(len, fill),
            State::Failed(_) => {}
        }
    }
}

impl Socket for VerbsPort {
    #[inline]
    fn flush(&mut self) {
        match &mut self.state {
            State::Connected => {
                let flushed = self.pair.flush();
                self.unless_failed(flushed);
            }
            State::Plain(socket) => socket.flush(),
            State::Failed(_) => {}
        }
    }

    #[inline]
    fn receive(&mut self, now: Time, mut visit: impl FnMut(Received)) -> bool {
        match &mut self.state {
            State::Connected => {
                let count = self.pair.receive(|message| visit(message.into()));
                self.unless_failed(count).is_some_and(|count| count > 0)
            }
            State::Plain(socket) => {
                let received = socket.receive(now, visit);
                if received {
                    let connected = self.connect();
                    self.unless_failed(connected);
                }
                received
            }
            State::Failed(_) => false,
        }
    }
}

impl Port for VerbsPort {
    /// As long as a plain packet with the same payload would be.
    fn mtu(&self) -> usize {
        IP_UDP_LEN + self.pair.gid().path_mtu
    }

    fn interface_mtu(&self) -> usize {
        self.interface_mtu
    }

    fn capacity(&self) -> usize {
        CAPACITY
    }

    fn sources(&self) -> &PollFds {
        &self.sources
    }

    fn prepare_to_sleep(&mut self) -> bool {
        let State::Connected = self.state else {
            return true;
        };
        let armed = self.pair.arm();
        self.unless_failed(armed).unwrap_or(false)
    }

    fn set_timestamps(&mut self, on: bool) {
        self.pair.set_timestamps(on);
    }

    fn take_round_trip(&mut self, _found: Instant) -> Option<RoundTrip> {
        let (time, source) = (self.pair.take_round_trip()?, Timestamps::Nic);
        Some(RoundTrip { time, source })
    }

    fn check(&mut self) -> Result<(), Error> {
        match &mut self.state {
            State::Failed(cause) => cause.take().map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }
}
