//! Loads and drives the XDP programs in `bpf/`.
//!
//! This crate serves the rest of the workspace; its items are not a stable interface.

mod attach;
mod device;
mod door;
mod egress;
mod error;
mod intake;
mod job;
mod layout;
mod listener;
pub mod netlink;
mod object;
mod steer;
mod switch;
mod switchml;
mod syscall;

pub use attach::Attachment;
pub use device::{BridgeVlan, Device, Features, Losses, Program};
pub use error::{Error, missed_program};
pub use intake::Intake;
pub use listener::Listener;
pub use steer::{Sighting, Steering, Strays};
pub use switch::{SwitchProgram, Verdict};
pub use switchml::SwitchMlProgram;

include!("../limits.rs");
