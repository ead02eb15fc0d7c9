//! The `verbs` transport: an RDMA device cuts messages into packets, as for mpitofino's own clients.

use std::net::Ipv4Addr;
use std::time::Duration;

use wiresum_netio::verbs::{Device, QueuePair, QueueSizes};
use wiresum_netio::{Route, sleep_until_readable};
use wiresum_protocol::mpitofino::packet::{self, PAYLOAD};
use wiresum_protocol::mpitofino::{MESSAGE_PACKETS, MESSAGES_IN_FLIGHT};

use crate::Error;
use crate::link::Link;

/// A result can come before its own send is seen to have completed.
const SIZES: QueueSizes = QueueSizes {
    message: MESSAGE_PACKETS * PAYLOAD,
    send: 4 * MESSAGES_IN_FLIGHT,
    receive: 4 * MESSAGES_IN_FLIGHT,
};

pub struct VerbsLink(QueuePair);

impl VerbsLink {
    pub fn open(route: Route) -> Result<VerbsLink, Error> {
        let device = Device::towards(route.switch, *route.local.ip(), route.interface)?;
        Ok(VerbsLink(QueuePair::new(device, SIZES)?))
    }
}

impl Link for VerbsLink {
    const FLUSH_IS_WAITING: bool = false;

    fn queue_pair(&self) -> u32 {
        self.0.number()
    }

    fn connect(&mut self, fabric: Ipv4Addr, queue_pair: u32) -> Result<(), Error> {
        Ok(self.0.connect(fabric, queue_pair, PAYLOAD)?)
    }

    #[inline]
    fn send(&mut self, words: &[i32], packets: usize) -> Result<(), Error> {
        let fill = |message: &mut [u8]| packet::encode(words, message);
        Ok(self.0.send_with(packets * PAYLOAD, fill)?)
    }

    #[inline]
    fn flush(&mut self) -> Result<(), Error> {
        Ok(self.0.flush()?)
    }

    #[inline]
    fn receive(&mut self, visit: impl FnMut(&[u8])) -> Result<(), Error> {
        Ok(self.0.receive(visit).map(drop)?)
    }

    fn set_timestamps(&mut self, on: bool) {
        self.0.set_timestamps(on);
    }

    fn take_round_trip(&mut self) -> Option<Duration> {
        self.0.take_round_trip()
    }

    fn sleep(&mut self, limit: Duration) -> Result<(), Error> {
        if self.0.arm()? {
            sleep_until_readable(&[&self.0], limit);
        }
        Ok(())
    }
}
