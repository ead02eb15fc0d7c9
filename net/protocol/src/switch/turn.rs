//! What the control plane lends to its role, be that a root's, a leaf's or SwitchML's.

use std::net::SocketAddrV4;

use super::gate::Gate;
use super::{Dataplane, Replies};
use crate::wire::batch::Arrival;
use crate::wire::control::{Fault, Message};
use crate::wire::limit::PayloadLimit;
use crate::{Peer, Shape, Time};

/// Something that an operator would like to see logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Started {
        name: String,
        shape: Shape,
        payload_limit: Option<PayloadLimit>,
    },
    Enrolled {
        name: String,
        ranks: u16,
    },
    Ended {
        name: String,
        fault: Option<Fault>,
    },
    UpstreamAnswers {
        payload: u16,
    },
    UpstreamSilent,
    BatchesEnded {
        peer: SocketAddrV4,
        arrival: Arrival,
    },
}

/// What all roles keep.
pub(super) struct House {
    pub gate: Gate,
    pub notices: Vec<Notice>,
    pub max_jobs: usize,
    pub draining: bool,
}

impl House {
    /// Whether a switch that holds `jobs` takes another.
    pub fn check_room(&self, jobs: usize) -> Result<(), String> {
        if self.draining {
            Err(
                "the switch is draining, and takes no new job; try again after its restart"
                    .to_owned(),
            )
        } else {
            self.check_limit(jobs)
        }
    }

    /// The same for a job whose ranks were let in before any drain.
    pub fn check_limit(&self, jobs: usize) -> Result<(), String> {
        if jobs >= self.max_jobs {
            Err(format!(
                "the switch is full: it holds {jobs} jobs; try again when one has ended"
            ))
        } else {
            Ok(())
        }
    }
}

/// All that a role touches while it handles one message or one tick.
pub(super) struct Turn<'a> {
    pub now: Time,
    pub house: &'a mut House,
    pub plane: &'a mut dyn Dataplane,
    pub out: &'a mut dyn Replies,
}

impl Turn<'_> {
    pub fn send(&mut self, to: Peer, message: &Message) {
        self.out.send(to, &message.to_bytes(), &[]);
    }
}
