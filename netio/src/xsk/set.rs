//! A switch's sockets: one on every receive queue of its NICs, however those change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use wiresum_ebpf::{Intake, Listener};
use wiresum_protocol::switch::Counters;
use wiresum_protocol::wire::status::PortStatus;

use super::bind::MAX_MTU;
use super::deal::{Mailbox, Queue, deal, gather};
use super::tally::Tally;
use super::{Room, Xsk, XskPorts};
use crate::error::{During, Error};
use crate::{Attached, Interface, Nic, Topology, XdpUse};

/// A port's number is a byte.
const MAX_PORTS: usize = 256;
/// Frames to receive into, shared out over all queues within the bounds below.
const RECEIVE_FRAMES: u32 = 4096;
const MOST_FRAMES: u32 = 2048;
/// The widest window, for an interface that is one of many and has one queue.
const FEWEST_FRAMES: u32 = 256;
/// A NIC's hash can put all the ranks on one queue.
const FEWEST_WITH_QUEUES: u32 = 1024;

/// Its ports are NICs or bonds, numbered from 0. The program takes datagrams until it is dropped.
pub struct XskSet {
    /// One for each thread. Each queue belongs to one of them.
    pub shares: Vec<XskPorts>,
    ports: Vec<Interface>,
    /// By index. A socket on a bond gets no frames, so its members have the program and the sockets.
    members: BTreeMap<u32, Member>,
    /// The members that the threads send on.
    active: BTreeSet<u32>,
    mailboxes: Vec<Arc<Mailbox>>,
    intake: Intake,
    /// The losses of sockets that have closed.
    retired: Counters,
}

struct Member {
    port: u8,
    interface: Interface,
    nic: Nic,
    has_link: bool,
    fallback: Option<String>,
    /// By queue. A thread has the socket itself.
    sockets: Vec<(OwnedFd, Arc<Tally>)>,
    _attached: Attached,
}

impl XskSet {
    /// The longest IP packet that a socket carries on any NIC.
    pub const MAX_MTU: usize = MAX_MTU;

    /// Takes the UDP datagrams for `port` of `addresses`, for at most `threads` threads.
    pub fn open(
        ports: &[Interface],
        addresses: &[Ipv4Addr],
        port: u16,
        threads: usize,
    ) -> Result<XskSet, Error> {
        if !(1..=MAX_PORTS).contains(&ports.len()) {
            return Err(Error::PortCount(ports.len()));
        }
        let network = Topology::read()?;
        let mut set = XskSet {
            shares: Vec::new(),
            ports: ports.to_vec(),
            members: BTreeMap::new(),
            active: BTreeSet::new(),
            mailboxes: Vec::new(),
            intake: Intake::load(addresses, port)?,
            retired: Counters::default(),
        };
        // Attaching comes first: it names a program that is in the way, where binding would wait.
        set.attach_new_members(&network)?;
        let mut queues = Vec::new();
        set.bind_new_queues(&mut queues)?;
        set.mailboxes
            .resize_with(threads.min(queues.len()).max(1), Arc::default);
        let share = |mailbox| XskPorts::new(Arc::clone(mailbox), ports.len());
        set.shares = set.mailboxes.iter().map(share).collect();
        set.active = set.active_members(&network);
        set.deal(queues);
        Ok(set)
    }

    pub fn listener(&self) -> &Listener {
        &self.intake.listener
    }

    /// Catches up with new queues, MTUs and members of bonds. After an error it serves what it can,
    /// and the next call tries the rest again.
    pub fn follow(&mut self, network: &Topology) -> Result<(), Error> {
        self.close_outdated(network)?;
        let mut fresh = Vec::new();
        let outcome = self
            .attach_new_members(network)
            .and(self.bind_new_queues(&mut fresh));
        let active = self.active_members(network);
        if !fresh.is_empty() || active != self.active {
            self.active = active;
            fresh.append(&mut gather(&self.mailboxes));
            self.deal(fresh);
        }
        outcome
    }

    fn active_members(&self, network: &Topology) -> BTreeSet<u32> {
        let ports = self.ports.iter();
        ports
            .filter_map(|port| network.active_member(port.index))
            .collect()
    }

    fn attach_new_members(&mut self, network: &Topology) -> Result<(), Error> {
        for (port, interface) in (0..=u8::MAX).zip(&self.ports) {
            for device in network.members(interface.index) {
                if self.members.contains_key(&device.index) {
                    continue;
                }
                let nics = [Interface::from(device)];
                let attach = |name: &str, index| self.intake.attach(name, index);
                let _attached = Attached::new(&nics[0], &nics, XdpUse::Socket, attach)?;
                let [interface] = nics;
                let member = Member {
                    port,
                    // Read anew, as virtio adds queues for a program.
                    nic: Nic::read(&interface)?,
                    interface,
                    has_link: device.has_carrier,
                    fallback: None,
                    sockets: Vec::new(),
                    _attached,
                };
                self.members.insert(device.index, member);
            }
        }
        Ok(())
    }

    /// Closes the sockets of NICs that have left, and those that another MTU makes unfit.
    fn close_outdated(&mut self, network: &Topology) -> Result<(), Error> {
        let (mut outdated, mut gone) = (BTreeSet::new(), BTreeSet::new());
        for (&index, member) in &mut self.members {
            let mut present = network.members(self.ports[usize::from(member.port)].index);
            let Some(device) = present.find(|device| device.index == index) else {
                gone.insert(index);
                continue;
            };
            (member.interface, member.has_link) = (device.into(), device.has_carrier);
            let (old, queues) = (&member.nic, member.interface.receive_queues());
            if (device.mtu, queues) != (old.mtu, old.receive_queues()) {
                let new = Nic::read(&member.interface)?;
                if (Xsk::mtu(&new), new.zero_copy()) != (Xsk::mtu(old), old.zero_copy()) {
                    outdated.insert(index);
                }
                member.nic = new;
            }
        }
        outdated.extend(&gone);
        if outdated.is_empty() {
            return Ok(());
        }
        let mut queues = gather(&self.mailboxes);
        queues.retain(|queue| !outdated.contains(&queue.nic));
        self.deal(queues);
        for (&index, member) in self
            .members
            .iter_mut()
            .filter(|(it, _)| outdated.contains(it))
        {
            self.intake.remove_sockets(index);
            member.fallback = None;
            for (socket, tally) in member.sockets.drain(..) {
                self.retired += tally.losses(socket);
            }
        }
        self.members.retain(|index, _| !gone.contains(index));
        Ok(())
    }

    fn bind_new_queues(&mut self, fresh: &mut Vec<Queue>) -> Result<(), Error> {
        let total = self
            .members
            .values()
            .map(|it| it.nic.receive_queues())
            .sum();
        for (&index, member) in &mut self.members {
            let count = member.nic.receive_queues();
            for number in member.sockets.len() as u32..count {
                let mut xsk = Xsk::bind(&member.nic, index, number, room(count, total))?;
                xsk.expect_any();
                let copy = xsk
                    .as_fd()
                    .try_clone_to_owned()
                    .during("copy a descriptor")?;
                self.intake.add_socket(index, number, xsk.as_fd())?;
                member.sockets.push((copy, Arc::clone(&xsk.tally)));
                member.fallback = member.fallback.take().or(xsk.fallback.take());
                let (port, nic) = (member.port, index);
                fresh.push(Queue {
                    port,
                    nic,
                    number,
                    xsk,
                });
            }
        }
        Ok(())
    }

    fn deal(&self, mut queues: Vec<Queue>) {
        queues.sort_by_key(|queue| (queue.port, queue.nic, queue.number));
        // The kernel sends nothing, and reports no error, for a socket past the send queues.
        let can_send = |queue: &Queue| {
            let channels = self.members[&queue.nic].nic.channels;
            self.active.contains(&queue.nic)
                && queue.number < channels.map_or(1, |it| it.send_queues())
        };
        let hands = deal(queues, self.ports.len(), self.mailboxes.len(), can_send);
        (self.mailboxes.iter().zip(hands)).for_each(|(mailbox, hand)| mailbox.post(hand));
    }

    /// The longest IP packet that some socket carries. Ranks probe their own paths, so a narrow
    /// NIC holds back only the jobs that use it.
    pub fn mtu(&self) -> Option<usize> {
        self.members.values().map(|it| Xsk::mtu(&it.nic)).max()
    }

    pub fn losses(&self) -> Counters {
        let mut total = self.retired;
        total += self.intake.counters();
        for (socket, tally) in self.members.values().flat_map(|it| &it.sockets) {
            total += tally.losses(socket);
        }
        total
    }

    pub fn status(&self) -> Vec<PortStatus> {
        let describe = |member: &Member| PortStatus {
            name: member.interface.name.clone(),
            driver: member.nic.driver.clone().unwrap_or_default(),
            up: member.has_link,
            mode: member
                .fallback
                .as_ref()
                .map_or("zero-copy", |_| "copy")
                .to_owned(),
            mtu: member.nic.mtu,
            queue_frames: member
                .sockets
                .iter()
                .map(|(_, it)| it.frames.get())
                .collect(),
            fallback: member.fallback.clone(),
        };
        self.members.values().map(describe).collect()
    }
}

/// For each socket of a NIC with `count` of the `total` queues.
fn room(count: u32, total: u32) -> Room {
    let fewest = match count {
        1 => FEWEST_FRAMES,
        _ => FEWEST_WITH_QUEUES,
    };
    let frames = 1 << (RECEIVE_FRAMES / total).clamp(fewest, MOST_FRAMES).ilog2();
    Room {
        receive: frames,
        send: frames,
    }
}
