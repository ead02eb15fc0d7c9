//! The peers that take batches, by the address that joined.

use std::collections::HashSet;
use std::net::SocketAddrV4;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// One socket's view. A clone is for another on the same port.
#[derive(Clone, Default)]
pub struct GsoPeers {
    shared: Arc<Shared>,
    version: u64,
    batching: HashSet<SocketAddrV4>,
}

#[derive(Default)]
struct Shared {
    sets: Mutex<Sets>,
    /// Grows whenever `batching` changes.
    version: AtomicU64,
}

#[derive(Default)]
struct Sets {
    batching: HashSet<SocketAddrV4>,
    /// Those that would take them, but to which the kernel has refused one.
    refused: HashSet<SocketAddrV4>,
}

impl GsoPeers {
    #[inline]
    pub fn takes_batches(&mut self, peer: SocketAddrV4) -> bool {
        let version = self.shared.version.load(Ordering::Acquire);
        if version != self.version {
            self.batching.clone_from(&lock(&self.shared.sets).batching);
            self.version = version;
        }
        self.batching.contains(&peer)
    }

    pub fn is_refused(&self, peer: SocketAddrV4) -> bool {
        lock(&self.shared.sets).refused.contains(&peer)
    }

    pub fn set_batching(&self, peer: SocketAddrV4, on: bool) {
        self.change(|Sets { batching, refused }| match on {
            true => !refused.contains(&peer) && batching.insert(peer),
            false => refused.remove(&peer) | batching.remove(&peer),
        });
    }

    /// Returns whether it took batches until now.
    pub fn note_refusal(&self, peer: SocketAddrV4) -> bool {
        self.change(|Sets { batching, refused }| batching.remove(&peer) && refused.insert(peer))
    }

    fn change(&self, edit: impl FnOnce(&mut Sets) -> bool) -> bool {
        let has_changed = edit(&mut lock(&self.shared.sets));
        self.shared
            .version
            .fetch_add(has_changed.into(), Ordering::Release);
        has_changed
    }
}
