//! The facts of one network interface, and what follows from them for XDP and AF_XDP.
//!
//! Reading the facts changes nothing. The decisions use nothing but the facts and the table of
//! drivers, so they can be tested for hardware that is not at hand.

mod attach_errors;
mod buffers;
mod bus;
mod cpus;
mod driver;
mod facts;
mod misconfiguration;
mod monitor;
#[cfg(test)]
mod tests;
mod tuning;

pub use buffers::ZeroCopy;
pub use bus::{Bus, Interrupt, Iommu, Virtio};
pub use cpus::Cpus;
pub use facts::Nic;
pub use misconfiguration::XdpUse;
pub use monitor::{NicMonitor, losses_between};
pub use tuning::Advice;

pub use crate::ethtool::{Channels, Coalescing, Rings};
