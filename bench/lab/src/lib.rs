//! A switch and N ranks on one machine, on loopback or in network namespaces with loss and rate
//! limits. Nothing is left behind, however the launching process ends.

mod crew;
mod error;
mod failed;
mod guard;
mod key;
mod lab;
mod link;
mod network;
mod signals;

pub use error::Error;
pub use failed::FailedRanks;
pub use guard::Scratch;
pub use lab::{Lab, Spec};
pub use link::{Loss, Rate};
pub use network::{FaultCounts, Faults, Host, Layout, Network};
pub use signals::{catch_signals, exit_if_signalled};
