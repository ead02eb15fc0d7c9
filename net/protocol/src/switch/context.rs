//! What the control plane lends to its role, be that a root's, a leaf's or SwitchML's.

use std::net::SocketAddrV4;

use super::auth::Authenticator;
use super::{Dataplane, Replies};
use crate::wire::control::{Fault, Message};
use crate::wire::gso::GsoState;
use crate::wire::limit::PayloadLimit;
use crate::{JobParams, Peer, Time};

/// Something that an operator would like to see logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Started {
        name: String,
        params: JobParams,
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
    GsoEnded {
        peer: SocketAddrV4,
        state: GsoState,
    },
}

/// What all roles keep: who may join, and what to log.
pub(super) struct ControlState {
    pub auth: Authenticator,
    pub notices: Vec<Notice>,
    pub max_jobs: usize,
    pub draining: bool,
}

impl ControlState {
    /// Whether a switch that holds `jobs` takes another.
    pub fn check_admission(&self, jobs: usize) -> Result<(), String> {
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
pub(super) struct Context<'a> {
    pub now: Time,
    pub state: &'a mut ControlState,
    pub plane: &'a mut dyn Dataplane,
    pub out: &'a mut dyn Replies,
}

impl Context<'_> {
    pub fn send(&mut self, to: Peer, message: &Message) {
        self.out.send(to, &message.to_bytes(), &[]);
    }
}
