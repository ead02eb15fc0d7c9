//! Loads and drives the XDP programs in `bpf/`.
//!
//! This crate serves the rest of the workspace; its items are not a stable interface.

mod attach;
mod device;
mod door;
mod error;
mod intake;
mod job;
mod layout;
pub mod netlink;
mod object;
mod steer;
mod switch;
mod switchml;
mod syscall;

pub use attach::Attachment;
pub use device::{BridgeVlan, Device, Features, Losses, Program, SAFE_MTU};
pub use error::{Error, missed_program};
pub use intake::Intake;
pub use steer::Steering;
pub use switch::{SwitchProgram, Verdict};
pub use switchml::SwitchMlProgram;

include!("../limits.rs");
