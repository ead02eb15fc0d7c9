//! Each peer posts what it has at every stage, and fetches the posts of others.
//!
//! A peer posts before it fetches, so the one that is furthest behind can always go on.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::identity::Party;
use crate::message::ORDER_LIMIT;
use crate::net::{Channel, Door, Fault, Link, Packet, Patience, Reader};
use crate::{Credentials, Error};

const RETRY: Duration = Duration::from_millis(50);
const REQUEST_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Hello,
    Moments(u8),
    Smoothness,
    Round(u32),
    Final,
    Score,
    Gradient,
    /// It needs nothing more.
    Done,
}

#[derive(Default)]
struct Posts {
    held: BTreeMap<Stage, Packet>,
    closed: bool,
}

enum Contact {
    Unmet,
    Open(Box<(Party, Reader, Link)>),
    Gone,
}

pub(super) struct Board<'a> {
    posts: Arc<(Mutex<Posts>, Condvar)>,
    addresses: &'a [String],
    contacts: Vec<Contact>,
    credentials: &'a Credentials,
    patience: Patience,
    _door: Door,
}

impl<'a> Board<'a> {
    pub(super) fn open(
        listener: TcpListener,
        addresses: &'a [String],
        credentials: &'a Credentials,
        patience: Patience,
    ) -> Result<Self, Error> {
        let posts = Arc::<(Mutex<Posts>, Condvar)>::default();
        let served = Arc::clone(&posts);
        let serve = move |channel| drop(answer(channel, &served, patience));
        Ok(Board {
            _door: Door::open(listener, credentials.clone(), patience.timeout, serve)?,
            contacts: addresses.iter().map(|_| Contact::Unmet).collect(),
            posts,
            addresses,
            credentials,
            patience,
        })
    }

    pub(super) fn post(&self, stage: Stage, packet: Packet) {
        self.change(|posts| {
            posts.held.insert(stage, packet);
            // A neighbour is never more than one round behind.
            if let Stage::Round(round @ 2..) = stage {
                posts.held.remove(&Stage::Round(round - 2));
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Posts)) {
        change(&mut self.posts.0.lock().unwrap_or_else(PoisonError::into_inner));
        self.posts.1.notify_all();
    }

    /// Connects to a peer, which may not have started yet, and says who it is.
    pub(super) fn meet(&mut self, peer: usize) -> Result<Party, Error> {
        let (address, start) = (&self.addresses[peer], Instant::now());
        loop {
            let opened = Channel::connect(address, self.credentials, self.patience.timeout)
                .and_then(|channel| {
                    Ok((
                        channel.peer,
                        channel.reader,
                        Link::start(channel.writer, self.patience)?,
                    ))
                });
            match opened {
                Ok(contact) => {
                    let party = contact.0.clone();
                    self.contacts[peer] = Contact::Open(Box::new(contact));
                    return Ok(party);
                }
                Err(Fault::Lost(_)) if start.elapsed() < self.patience.wait => thread::sleep(RETRY),
                Err(fault) => {
                    return Err(Error::run(format!("no peer {peer} at {address}: {fault}")));
                }
            }
        }
    }

    /// Waits for a peer's post, and has `read` check it. `None` if the peer has left.
    pub(super) fn fetch<M: DeserializeOwned, T>(
        &mut self,
        peer: usize,
        stage: Stage,
        read: impl FnOnce(M, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let Contact::Open(contact) = &mut self.contacts[peer] else {
            return None;
        };
        let (party, reader, link) = &mut **contact;
        link.send(Packet::new(&stage));
        let post = reader
            .receive(ORDER_LIMIT)
            .map_err(|fault| fault.to_string());
        match post.and_then(|(message, numbers)| {
            read(message, numbers).ok_or("its post is malformed".into())
        }) {
            Ok(value) => return Some(value),
            Err(_) if stage == Stage::Done => {}
            Err(why) => tracing::warn!("{} has left: {why}", party.name),
        }
        self.contacts[peer] = Contact::Gone;
        None
    }
}

impl Drop for Board<'_> {
    fn drop(&mut self) {
        self.change(|posts| posts.closed = true);
    }
}

/// Serves one caller. For a round that is no longer held it gets the next that is.
///
/// Heartbeats go out only while it waits: a caller that is no neighbour reads nothing for a whole run.
fn answer(
    mut channel: Channel,
    (posts, news): &(Mutex<Posts>, Condvar),
    patience: Patience,
) -> Result<(), Fault> {
    loop {
        let (stage, _): (Stage, _) = channel.reader.receive(REQUEST_LIMIT)?;
        let next = |posts: &Posts| posts.held.range(stage..).next().map(|it| it.1.clone());
        let is_early = |posts: &mut Posts| !posts.closed && next(posts).is_none();
        let packet = loop {
            let held = posts.lock().unwrap_or_else(PoisonError::into_inner);
            let (held, _) = news
                .wait_timeout_while(held, patience.heartbeat(), is_early)
                .unwrap_or_else(PoisonError::into_inner);
            match next(&held) {
                Some(packet) => break packet,
                None if held.closed => return Ok(()),
                None => drop(held),
            }
            channel.writer.heartbeat()?;
        };
        channel.writer.send(&packet)?;
    }
}
