//! Whole federations on threads, over TCP and a real switch on loopback.

mod capture;
mod components;
mod datasets;
mod dropout;
pub(crate) mod harness;
mod ledger;
mod optimiser;
mod reference;
mod safeguards;
mod wire;

use std::sync::Arc;

use crate::config::ClientId;

/// Sees a round's words before any mask, or their sum after all are off, with whose they are.
pub(crate) type Tap = Arc<dyn Fn(u32, &[ClientId], &[i32]) + Send + Sync>;
