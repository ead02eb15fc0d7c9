//! A switch's sockets: one on every receive queue of its NICs, however those change.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use wiresum_ebpf::{IngressFilter, XskRedirect};
use wiresum_protocol::switch::{Counters, Event};
use wiresum_protocol::wire::status::PortStatus;

use super::assign::{Mailbox, QueueSocket, assign, readers, recall_all};
use super::nic_sockets::NicSockets;
use super::umem::MAX_MTU;
use super::{RELEASED_IN, UmemConfig, Xsk, XskPorts};
use crate::{Error, Interface, Nic, Topology, XdpUse};

/// A port's number is a byte.
const MAX_PORTS: usize = 256;
/// How long a running switch waits for a queue that is taken, before it leaves that to the next try.
const SHORT_WAIT: Duration = Duration::from_millis(200);

/// Its ports are NICs or bonds, numbered from 0. The program takes datagrams until it is dropped.
pub struct XskSet {
    /// One for each thread. Each queue belongs to one of them.
    pub shares: Vec<XskPorts>,
    ports: Vec<Interface>,
    /// By index. A socket on a bond gets no frames, so its members have the program and the sockets.
    members: BTreeMap<u32, NicSockets>,
    /// The members that the threads send on.
    active: BTreeSet<u32>,
    mailboxes: Vec<Arc<Mailbox>>,
    redirect: XskRedirect,
    /// The losses of sockets that have closed.
    retired: Counters,
    sizing: Sizing,
}

/// Gives the memory of each socket on a NIC, from the number of queues on all NICs.
pub type Sizing = fn(&Nic, u32) -> UmemConfig;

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
        XskSet::open_sized(ports, addresses, port, threads, UmemConfig::of_switch)
    }

    pub fn open_sized(
        ports: &[Interface],
        addresses: &[Ipv4Addr],
        port: u16,
        threads: usize,
        sizing: Sizing,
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
            redirect: XskRedirect::load(addresses, port)?,
            retired: Counters::default(),
            sizing,
        };
        // Attaching comes first: it names a program that is in the way, where binding would wait.
        set.attach_new_members(&network)?;
        let mut queues = Vec::new();
        set.bind_new_queues(RELEASED_IN, &mut queues)?;
        let useful = readers(&queues).into_iter().max().unwrap_or(0) + 1;
        set.mailboxes
            .resize_with(threads.min(useful).max(1), Arc::default);
        let share = |mailbox| XskPorts::new(Arc::clone(mailbox), ports.len());
        set.shares = set.mailboxes.iter().map(share).collect();
        set.active = set.active_members(&network);
        set.assign(queues);
        Ok(set)
    }

    pub fn listener(&self) -> &IngressFilter {
        &self.redirect.listener
    }

    /// Catches up with new queues, MTUs and members of bonds. After an error it serves what it can,
    /// and the next call tries the rest again.
    pub fn follow(&mut self, network: &Topology) -> Result<(), Error> {
        self.close_outdated(network);
        let mut fresh = Vec::new();
        let outcome = self
            .attach_new_members(network)
            .and(self.bind_new_queues(SHORT_WAIT, &mut fresh));
        let active = self.active_members(network);
        if !fresh.is_empty() || active != self.active {
            self.active = active;
            fresh.append(&mut recall_all(&self.mailboxes));
            self.assign(fresh);
        }
        let mut nics = self.nics();
        outcome
            .and(nics.try_for_each(|nic| nic.check(XdpUse::Socket).map_err(Error::Misconfigured)))
    }

    fn nics(&self) -> impl Iterator<Item = &Nic> {
        self.members.values().map(|member| &member.nic.facts)
    }

    fn active_members(&self, network: &Topology) -> BTreeSet<u32> {
        let ports = self.ports.iter();
        ports
            .filter_map(|port| network.active_member(port.index))
            .collect()
    }

    fn attach_new_members(&mut self, network: &Topology) -> Result<(), Error> {
        let mut outcome = Ok(());
        for (port, interface) in (0..=u8::MAX).zip(&self.ports) {
            for device in network.members(interface.index) {
                if let Entry::Vacant(entry) = self.members.entry(device.index) {
                    let member = NicSockets::attach(&self.redirect, port, device);
                    outcome = outcome.and(member.map(|member| _ = entry.insert(member)));
                }
            }
        }
        outcome
    }

    /// Closes the sockets of NICs that have left, and those that another MTU makes unusable.
    fn close_outdated(&mut self, network: &Topology) {
        let (mut outdated, mut gone) = (BTreeSet::new(), BTreeSet::new());
        for (&index, NicSockets { port, nic, .. }) in &mut self.members {
            let mut present = network.members(self.ports[usize::from(*port)].index);
            let Some(device) = present.find(|device| device.index == index) else {
                gone.insert(index);
                continue;
            };
            let old = nic.refresh(device);
            if old.is_some_and(|old| !Xsk::outlasts(&old, &nic.facts)) {
                outdated.insert(index);
            }
        }
        outdated.extend(&gone);
        if outdated.is_empty() {
            return;
        }
        let mut queues = recall_all(&self.mailboxes);
        queues.retain(|queue| !outdated.contains(&queue.nic));
        self.assign(queues);
        for (index, member) in &mut self.members {
            if outdated.contains(index) {
                self.retired += member.losses();
                member.close(&mut self.redirect);
            }
        }
        self.members.retain(|index, _| !gone.contains(index));
    }

    fn bind_new_queues(
        &mut self,
        timeout: Duration,
        fresh: &mut Vec<QueueSocket>,
    ) -> Result<(), Error> {
        let total = self.nics().map(Nic::receive_queues).sum();
        let outcomes = Vec::from_iter(self.members.values_mut().map(|member| {
            let config = (self.sizing)(&member.nic.facts, total);
            member.bind(&mut self.redirect, config, timeout, fresh)
        }));
        outcomes.into_iter().collect()
    }

    fn assign(&self, mut queues: Vec<QueueSocket>) {
        queues.sort_by_key(|queue| (queue.port, queue.nic, queue.number));
        // The kernel sends nothing, and reports no error, for a socket past the send queues.
        let can_send = |queue: &QueueSocket| {
            let channels = self.members[&queue.nic].nic.facts.channels;
            self.active.contains(&queue.nic)
                && queue.number < channels.map_or(1, |it| it.send_queues())
        };
        let assignments = assign(queues, self.ports.len(), self.mailboxes.len(), can_send);
        (self.mailboxes.iter().zip(assignments))
            .for_each(|(mailbox, assignment)| mailbox.post(assignment));
    }

    /// The longest IP packet that some socket carries. Ranks probe their own paths, so a narrow
    /// NIC holds back only the jobs that use it.
    pub fn mtu(&self) -> Option<usize> {
        self.nics().map(Xsk::mtu).max()
    }

    /// The frames that can be in flight on any one queue.
    pub fn queue_frames(&self) -> Option<u32> {
        let total = self.nics().map(Nic::receive_queues).sum();
        let of = |nic: &Nic| (self.sizing)(nic, total).frames().min(nic.ring_frames());
        self.nics().map(of).min()
    }

    /// The frames that can wait in any one socket. The driver empties the NIC's ring into it, also
    /// while its reader is held up.
    pub fn receive_frames(&self) -> Option<u32> {
        let total = self.nics().map(Nic::receive_queues).sum();
        self.nics()
            .map(|nic| (self.sizing)(nic, total).receive)
            .min()
    }

    /// How many of the threads a rank on any NIC can choose among.
    pub fn steerable_threads(&self) -> usize {
        let queues = self.nics().map(|nic| nic.steerable_queues() as usize);
        queues.fold(self.mailboxes.len(), usize::min)
    }

    pub fn losses(&self) -> Counters {
        let mut total = self.retired;
        total += self.redirect.counters();
        for member in self.members.values() {
            total += member.losses();
        }
        for mailbox in &self.mailboxes {
            total[Event::TxError] += mailbox.unsent.get();
        }
        total
    }

    pub fn status(&self) -> Vec<PortStatus> {
        self.members.values().map(NicSockets::status).collect()
    }
}
