//! The wire formats: single packets, and whole jobs on a network that tampers with them.

mod frame;
mod mpitofino;
mod native;
mod network;
mod rank;
mod seal;
mod single;
mod switchml;

use wiresum_protocol::switch::{Capacity, Limits};

pub use frame::FRAME;
pub use mpitofino::MPITOFINO;
pub use native::NATIVE;
pub use single::{DATAGRAM, STATUS};
pub use switchml::SWITCHML;

pub const LIMITS: Limits = Limits {
    engine: "fuzz",
    max_payload: 1440,
    capacity: Capacity {
        queue_bytes: 1 << 20,
        ..Capacity::UNBOUNDED
    },
};
