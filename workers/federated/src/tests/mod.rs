//! Whole federations on threads, over TCP and a real switch on loopback.

mod capture;
mod exact;
mod files;
mod ledger;
mod parts;
pub(crate) mod rig;
mod safeguards;
mod search;
mod survivors;

use std::sync::Arc;

use crate::charter::Seat;

/// Sees a round's words before any mask, or their sum after all are off, with whose they are.
pub(crate) type Tap = Arc<dyn Fn(u32, &[Seat], &[i32]) + Send + Sync>;
