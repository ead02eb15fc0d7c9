//! Why a client cannot join, or go on.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use wiresum_netio::ResolveError;
use wiresum_protocol::mpitofino::Beacon;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] wiresum_collective::Error),
    #[error(transparent)]
    Resolve(#[from] ResolveError),
    #[error(transparent)]
    Port(#[from] wiresum_netio::Error),
    #[error(transparent)]
    Verbs(#[from] wiresum_netio::verbs::Error),
    #[error(
        "no wiresum switch answers at {switch}, and no beacon came from that address in {timeout:?}. \
         mpitofino's switch sends one every 10 s, from its collectives_module_ip_addr to UDP port {}",
        Beacon::UDP_PORT
    )]
    NoSwitch {
        switch: SocketAddrV4,
        timeout: Duration,
    },
    #[error(
        "no wiresum switch answers at {switch}, and this rank cannot listen for a Tofino's beacon on \
         UDP port {}: {source}; stop mpitofino-nd on this host, or give the rank CAP_NET_RAW",
        Beacon::UDP_PORT
    )]
    BeaconPort {
        switch: SocketAddrV4,
        source: io::Error,
    },
    #[error("the beacon names the switch's port {0}, but mpitofino serves only pipes 0 and 3")]
    SwitchPort(u16),
    #[error(
        "no mpitofino control service answers at {controller}: {source}; run the switch with \
         --protocol mpitofino, and name any other address with --controller"
    )]
    Connect {
        controller: SocketAddrV4,
        source: io::Error,
    },
    #[error("lost the control service at {controller}: {source}")]
    Control {
        controller: SocketAddrV4,
        source: io::Error,
    },
    #[error("the switch refused this rank: {0}")]
    Refused(String),
    #[error(
        "the control service at {controller} gave no channel in {timeout:?}: a rank did not start, \
         or has another --job, user or world size, or the switch has no room until another job ends"
    )]
    NoChannel {
        controller: SocketAddrV4,
        timeout: Duration,
    },
    #[error("{fabric} does not answer ARP on {interface}; mpitofino needs both on one link")]
    NoNeighbour { fabric: Ipv4Addr, interface: String },
    #[error("the switch ended the job: {0}")]
    Ended(String),
    #[error(
        "no sum came from {fabric} for {timeout:?}: a rank is dead, slow or doubled, or a packet was \
         lost, from which mpitofino cannot recover. With afxdp, an adapter that has RoCE on keeps \
         the sums for itself: use --transport verbs"
    )]
    NoSum { fabric: Ipv4Addr, timeout: Duration },
    #[error("result {got} came where {expected} was due, and mpitofino cannot recover from a loss")]
    Gap { expected: u32, got: u32 },
    #[error("a result does not fit this call: one was lost, or the ranks made different calls")]
    WrongLength,
    #[error("an earlier call failed, and an mpitofino channel cannot be resumed")]
    Broken,
}

impl Error {
    /// Whether the request itself is wrong, on any machine.
    pub fn is_usage(&self) -> bool {
        match self {
            Error::Usage(_) => true,
            Error::Config(error) => error.is_usage(),
            Error::Resolve(error) => error.is_usage(),
            _ => false,
        }
    }
}
