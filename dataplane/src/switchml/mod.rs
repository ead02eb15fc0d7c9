//! SwitchML's controller: the gRPC service at which its workers meet, and are given a session.

mod admission;
mod controller;
mod join;
mod rendezvous;
mod server;

pub(crate) use controller::Controller;
pub use rendezvous::{Call, Rendezvous};
pub use server::parse_timeout;
pub(crate) use server::serve;
