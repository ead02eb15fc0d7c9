//! Moving packets: a worker's ports, the switch's socket, and waiting well for both.
//!
//! This crate serves the rest of the workspace; its items are not a stable interface.

mod attach;
mod burst;
mod cpu;
pub mod dpdk;
mod error;
mod frames;
pub mod grpc;
mod idle;
mod interface;
mod key;
pub mod nic;
mod port;
mod resolve;
mod server;
mod socket;
pub mod status;
mod topology;
mod xsk;

pub use attach::Attached;
pub use burst::Inbox;
pub use cpu::{allowed_cpus, pin_to_cpu};
pub use error::Error;
pub use frames::{FramePorts, FrameSender};
pub use idle::{Idler, sleep_until_readable};
pub use interface::{Interface, local_addresses};
pub use key::{key_file_or_variable, make_key, read_key};
pub use nic::{LiveNic, Nic, XdpUse, ZeroCopy};
pub use port::{Port, PortUser, Route, Sources, Transport, UdpPort};
pub use resolve::{ResolveError, resolve};
pub use server::{Server, SharedSender, SocketLosses};
pub use topology::{Changes, Topology};
pub use xsk::{Room, XskPorts, XskSet};

/// Bytes from the kernel's cryptographic generator.
pub fn random_bytes<const N: usize>() -> std::io::Result<[u8; N]> {
    const { assert!(N <= 256, "longer reads can come back short") };
    let mut bytes = [0; N];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })?;
    Ok(bytes)
}
