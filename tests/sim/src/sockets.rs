//! A process's data socket, with its paths and their receive queues.

use std::collections::BTreeMap;

use wiresum_protocol::Time;
use wiresum_protocol::client::{self, Outbox, Path};
use wiresum_protocol::wire::Received;

use crate::scenario::{Paths, ProcessConfig};

/// The datagrams that a queue holds while nobody reads it, unless its rank offers a larger window.
pub(crate) const SOCKET_BUFFER: usize = 128;

#[derive(Clone, Hash)]
pub(crate) struct Datagram {
    pub bytes: Vec<u8>,
    pub is_marked: bool,
}

impl Datagram {
    pub fn received(&self) -> Received<'_> {
        Received {
            bytes: &self.bytes,
            is_marked: self.is_marked,
        }
    }
}

pub(crate) struct DataPorts {
    kind: Paths,
    capacity: usize,
    /// The open paths, and what waits on each.
    queues: BTreeMap<u16, Vec<Datagram>>,
    /// No port is used twice.
    latest: Path,
    selected: Path,
}

impl DataPorts {
    pub fn new(config: &ProcessConfig) -> DataPorts {
        DataPorts {
            kind: config.paths,
            capacity: SOCKET_BUFFER.max(config.offer.window.into()),
            queues: [(Path::BASE.0, Vec::new())].into(),
            latest: Path::BASE,
            selected: Path::BASE,
        }
    }

    pub fn has_own_queues(&self) -> bool {
        matches!(self.kind, Paths::OwnQueues | Paths::Blocked)
    }

    /// Beside the base.
    pub fn open_paths(&self) -> usize {
        self.queues.len() - 1
    }

    pub fn has_unread(&self) -> bool {
        self.queues.values().any(|queue| !queue.is_empty())
    }

    pub fn deliver(&mut self, path: Path, datagram: Datagram) {
        let is_shared = !self.has_own_queues() && self.queues.contains_key(&path.0);
        let Path(index) = if is_shared { Path::BASE } else { path };
        if let Some(queue) = self
            .queues
            .get_mut(&index)
            .filter(|it| it.len() < self.capacity)
        {
            queue.push(datagram);
        }
    }
}

pub(crate) struct DataSocket<'a, const HAS_OWN_QUEUES: bool> {
    pub ports: &'a mut DataPorts,
    pub sent: &'a mut Vec<(Path, Vec<u8>)>,
}

impl<const HAS_OWN_QUEUES: bool> Outbox for DataSocket<'_, HAS_OWN_QUEUES> {
    const RECEIVES_ON_PATHS: bool = HAS_OWN_QUEUES;

    fn open_path(&mut self) -> Option<Path> {
        let ports = &mut *self.ports;
        (ports.kind != Paths::BaseOnly).then(|| {
            ports.latest.0 += 1;
            ports.queues.insert(ports.latest.0, Vec::new());
            ports.latest
        })
    }

    fn close_path(&mut self, path: Path) {
        let was_open = self.ports.queues.remove(&path.0).is_some();
        assert!(was_open && path != Path::BASE, "{path:?} cannot be closed");
    }

    fn select_path(&mut self, path: Path) {
        assert!(
            self.ports.queues.contains_key(&path.0),
            "{path:?} is closed"
        );
        self.ports.selected = path;
    }

    fn send_with(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) {
        // Not zeros, which would hide a byte that `fill` leaves out.
        let (path, mut datagram) = (self.ports.selected, vec![0x5a; len]);
        fill(&mut datagram);
        if path == Path::BASE || self.ports.kind != Paths::Blocked {
            self.sent.push((path, datagram));
        }
    }
}

impl<const HAS_OWN_QUEUES: bool> client::Socket for DataSocket<'_, HAS_OWN_QUEUES> {
    fn receive(&mut self, now: Time, visit: impl FnMut(Received)) -> bool {
        self.receive_on(Path::BASE, now, visit)
    }

    fn receive_on(&mut self, path: Path, _: Time, mut visit: impl FnMut(Received)) -> bool {
        let queue = self
            .ports
            .queues
            .get_mut(&path.0)
            .expect("a path that is read is open");
        let had_any = !queue.is_empty();
        queue
            .drain(..)
            .for_each(|datagram| visit(datagram.received()));
        had_any
    }
}
