//! What an engine that moves whole frames refuses before the slots see it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use wiresum_protocol::switch::{EngineError, Peer};

/// The default refuses nothing.
#[derive(Default)]
pub struct FrameChecks {
    /// Frames that were too damaged to reach the slots.
    pub damaged: Arc<AtomicU64>,
    /// Refuses a rank whose packets go round the ports, to the kernel's socket.
    pub frames_only: bool,
    /// Refuses a rank that joins in plain UDP.
    pub roce_only: bool,
}

impl FrameChecks {
    pub fn check_path(&self, peer: Peer) -> Result<(), EngineError> {
        if self.roce_only && peer.queue_pair().is_none() {
            return Err(
                "it speaks roce; give --transport verbs, or --protocol roce --transport afxdp"
                    .into(),
            );
        }
        match peer.next_hop.is_none() && self.frames_only {
            true => Err(wiresum_ebpf::missed_program(peer).into()),
            false => Ok(()),
        }
    }
}
