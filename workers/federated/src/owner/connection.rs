//! An owner's connection to the coordinator, and its job on the switch.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use wiresum_collective::{Endpoint, Group};

use super::{Owner, Stop};
use crate::identity::Party;
use crate::message::{ORDER_LIMIT, Order};
use crate::net::{Channel, Fault, Link, Packet, Reader};
use crate::{COORDINATOR, Error, uplink};

/// An honest coordinator is never this many orders ahead.
const BACKLOG: usize = 64;

type Received = Result<(Order, Vec<u8>), Fault>;

pub(super) struct Connection {
    pub coordinator: Party,
    pub address: IpAddr,
    link: Link,
    orders: Receiver<Received>,
    /// Orders that came while it was busy with the switch.
    backlog: VecDeque<Received>,
    job: Option<(String, Group)>,
}

impl Connection {
    pub(super) fn open(owner: &Owner) -> Result<Connection, Stop> {
        let channel = Channel::connect(
            &owner.coordinator,
            &owner.credentials,
            owner.patience.timeout,
        )?;
        let Channel {
            peer,
            peer_address,
            reader,
            writer,
        } = channel;
        if peer.name != COORDINATOR {
            return Err(Fault::Refused(format!(
                "{} is {}, an owner",
                owner.coordinator, peer.name
            ))
            .into());
        }
        Ok(Connection {
            coordinator: peer,
            address: peer_address,
            link: Link::start(writer, owner.patience)?,
            orders: listen(reader)?,
            backlog: VecDeque::new(),
            job: None,
        })
    }

    pub(super) fn send(&mut self, message: &impl Serialize) {
        self.link.send(Packet::new(message));
    }

    /// The next order that is not about leaving, and its numbers.
    pub(super) fn next(&mut self) -> Result<(Order, Vec<u8>), Stop> {
        loop {
            let received = self.backlog.pop_front().or_else(|| self.orders.recv().ok());
            match received.ok_or_else(|| Stop::Lost("the connection was closed".into()))?? {
                (Order::Refuse(why), _) => return Err(Error::hearsay(&why).into()),
                (Order::Leave { job }, _) => drop(self.job.take_if(|(name, _)| *name == job)),
                order => return Ok(order),
            }
        }
    }

    /// Sends some pieces of a vector through a job. After a failure it has left the job, which is
    /// how the coordinator hears of it.
    pub(super) fn add<'a>(
        &mut self,
        endpoint: &Endpoint,
        job: String,
        rank: usize,
        ranks: usize,
        pieces: impl Iterator<Item = &'a [i32]>,
    ) {
        let kept = self.job.take().filter(|(name, _)| *name == job);
        let mut called_off = false;
        let mut wanted = || {
            let room = BACKLOG.saturating_sub(self.backlog.len());
            self.backlog.extend(self.orders.try_iter().take(room));
            called_off = self.backlog.iter().any(|received| match received {
                Ok((Order::Leave { job: left }, _)) => *left == job,
                Ok((order, _)) => matches!(order, Order::Refuse(_)),
                Err(_) => true,
            });
            !called_off
        };
        let group = match kept {
            Some((_, group)) => Ok(group),
            None => endpoint.join_while(&job, rank, ranks, &mut wanted),
        };
        let added = group
            .and_then(|mut group| Ok(uplink::add(&mut group, pieces, &mut wanted)?.map(|_| group)));
        match added {
            Ok(group) => self.job = group.map(|group| (job, group)),
            // Another owner's leaving is the coordinator's news.
            Err(error) if called_off || error.rank().is_some() => tracing::debug!("{error}"),
            Err(error) => tracing::warn!("{error}"),
        }
    }

    pub(super) fn leave_job(&mut self) {
        self.job = None;
    }

    /// Waits, for no longer than `limit`, until the coordinator has read all that was sent.
    pub(super) fn close(self, limit: Duration) {
        let Connection {
            link, orders, job, ..
        } = self;
        drop((job, link));
        let _ = orders.recv_timeout(limit);
    }
}

fn listen(mut reader: Reader) -> Result<Receiver<Received>, Fault> {
    let (post, orders) = mpsc::sync_channel(BACKLOG);
    thread::Builder::new()
        .name("fed-receive".into())
        .spawn(move || {
            loop {
                let received = reader
                    .receive(ORDER_LIMIT)
                    .map(|(order, numbers)| (order, numbers.to_vec()));
                let is_last = received.is_err();
                if post.send(received).is_err() || is_last {
                    return;
                }
            }
        })?;
    Ok(orders)
}
