//! A switch and N ranks on one machine, on loopback or in network namespaces with loss and rate
//! limits. Nothing is left behind, however the launching process ends.

mod error;
mod link;
mod network;

pub use error::Error;
pub use link::{Loss, Rate};
pub use network::{Host, Layout, Network};
