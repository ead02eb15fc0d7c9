//! A worker's AF_XDP sockets, on just those queues that the switch's replies reach.
//!
//! A NIC picks the queue by a hash that we cannot foresee. So the XDP program notes where a reply
//! found no socket, and one is opened there. On a NIC with RSS that makes one socket in all.

use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use wiresum_ebpf::{Sighting, Steering, Strays};

use crate::error::{During, Error};
use crate::xsk::{Room, Xsk};
use crate::{Attached, Interface, Nic, Topology, XdpUse};

const ROOM: Room = Room {
    receive: 1024,
    send: 256,
};
/// How soon a bond's failover is noticed. It is the usual interval of its own link checks.
const BOND_CHECK: Duration = Duration::from_millis(100);

pub struct ReplyQueues {
    pub sockets: Vec<Xsk>,
    /// The place of the one that sends.
    pub sender: Option<usize>,
    /// The member and the queue of each.
    places: Vec<(usize, u32)>,
    /// The port's NIC, or those of its bond.
    members: Vec<Member>,
    /// The bond's index, and when to ask again which member is active.
    bond: Option<(u32, Instant)>,
    active: Option<usize>,
    /// Readable when any socket is.
    epoll: OwnedFd,
}

struct Member {
    index: u32,
    nic: Nic,
    steering: Steering,
    _attached: Attached,
}

impl ReplyQueues {
    /// For the datagrams from `remote` to `local` on `port`. Those that no socket takes reach `kernel`.
    pub fn open(
        network: &Topology,
        port: &Interface,
        [remote, local]: [SocketAddrV4; 2],
        kernel: BorrowedFd,
    ) -> Result<ReplyQueues, Error> {
        let attach = |interface: Interface| {
            let (steering, nics) = (Steering::load(remote, local)?, [interface]);
            let attach = |name: &str, index| steering.attach(name, index);
            let _attached = Attached::new(&nics[0], &nics, XdpUse::Socket, attach)?;
            Ok(Member {
                index: nics[0].index,
                nic: Nic::read(&nics[0])?,
                steering,
                _attached,
            })
        };
        let members = network.nics_below(port)?.into_iter().map(attach);
        let is_bond = network.device(port.index).is_some_and(|it| it.is_a("bond"));
        let mut queues = ReplyQueues {
            sockets: Vec::new(),
            sender: None,
            places: Vec::new(),
            members: members.collect::<Result<_, Error>>()?,
            bond: is_bond.then(|| (port.index, Instant::now())),
            active: (!is_bond).then_some(0),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC).during("make an epoll set")?,
        };
        queues.watch(kernel)?;
        if let [only] = &queues.members[..]
            && only.nic.receive_queues() == 1
        {
            queues.bind(0, 0)?;
            queues.choose_sender()?;
        }
        Ok(queues)
    }

    fn watch(&self, source: BorrowedFd) -> Result<(), Error> {
        let nothing = epoll::EventData::new_u64(0);
        epoll::add(&self.epoll, source, nothing, epoll::EventFlags::IN).during("watch a socket")
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// The longest IP packet that the sockets carry.
    pub fn mtu(&self) -> usize {
        let each = self.members.iter().map(|member| Xsk::mtu(&member.nic));
        each.min().unwrap_or(usize::MAX)
    }

    /// Takes other datagrams from now on, for which the kernel has no socket.
    pub fn follow(&mut self, [remote, local]: [SocketAddrV4; 2]) -> Result<(), Error> {
        let mut programs = self.members.iter_mut().map(|member| &mut member.steering);
        Ok(programs.try_for_each(|it| it.follow(remote, local, Strays::Drop))?)
    }

    /// Opens sockets where replies have found none, and follows a bond's failover. Returns the last
    /// such reply.
    #[cold]
    pub fn catch_up(&mut self, now: Instant) -> Result<Option<Sighting>, Error> {
        let mut latest = None;
        for member in 0..self.members.len() {
            if let Some(stray) = self.members[member].steering.take_stray() {
                self.bind(member, stray.queue)?;
                latest = Some(stray);
            }
        }
        if let Some((bond, due)) = self.bond.as_mut().filter(|(_, due)| now >= *due) {
            *due = now + BOND_CHECK;
            if let Ok(network) = Topology::read() {
                let active = network.active_member(*bond);
                self.active = self.members.iter().position(|it| Some(it.index) == active);
            }
        }
        if !self.sockets.is_empty() {
            self.choose_sender()?;
        }
        Ok(latest)
    }

    /// Sending on the replies' queue lets one poll of the driver serve both ways.
    fn choose_sender(&mut self) -> Result<(), Error> {
        self.sender = None;
        let Some(active) = self.active else {
            return Ok(());
        };
        // The kernel sends nothing, and reports no error, for a socket past the send queues.
        let senders = self.members[active]
            .nic
            .channels
            .map_or(1, |it| it.send_queues());
        let can_send = |&(member, queue): &(usize, u32)| member == active && queue < senders;
        if !self.places.iter().any(can_send) {
            self.bind(active, 0)?;
        }
        self.sender = self.places.iter().rposition(can_send);
        Ok(())
    }

    fn bind(&mut self, member: usize, queue: u32) -> Result<(), Error> {
        if self.places.contains(&(member, queue)) {
            return Ok(());
        }
        let Member {
            index,
            nic,
            steering,
            ..
        } = &mut self.members[member];
        let mut xsk = Xsk::bind(nic, *index, queue, ROOM)?;
        match (self.sockets.is_empty(), &xsk.fallback) {
            // A window of replies may be on its way.
            (false, _) => xsk.expect_any(),
            (true, Some(reason)) if nic.bus.is_some() => {
                tracing::warn!("{} is in copy mode: {reason}", nic.name);
            }
            (true, Some(reason)) => tracing::debug!("{} is in copy mode: {reason}", nic.name),
            (true, None) => {}
        }
        steering.add_socket(queue, xsk.as_fd())?;
        self.watch(xsk.as_fd())?;
        self.sockets.push(xsk);
        self.places.push((member, queue));
        Ok(())
    }
}
