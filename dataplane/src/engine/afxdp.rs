//! The `afxdp` engine: the slot rule in Rust, on AF_XDP sockets on every receive queue.
//!
//! The kernel keeps the addresses, answers ARP, and has a socket on our port for the datagrams
//! that miss the XDP program.

use std::net::UdpSocket;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wiresum_netio::{FrameSender, XskSet, allowed_cpus};
use wiresum_protocol::switch::{Limits, Peer, Tables};
use wiresum_protocol::wire::roce;

use super::addresses::AddressTable;
use super::framed::{Framed, Host};
use super::monitor::Holding;
use super::plane::Plane;
use super::roce::{QueuePairs, max_payload};
use super::udp::Socket;
use super::{Started, interfaces};
use crate::serve::Poller;
use crate::{Config, Error};

pub fn start(config: &Config) -> Result<Started, Error> {
    let (socket, interfaces) = (Socket::bind(config)?, interfaces(config)?);
    let address = socket.address();
    let mut addresses = AddressTable::read(*address.ip(), interfaces.iter().map(Some))?;
    let cpus: Vec<_> = match config.pin {
        true => Vec::from_iter(allowed_cpus().map_err(Error::Thread)?.into_iter().map(Some)),
        false => vec![None],
    };
    let damaged = Arc::default();
    let roce = QueuePairs::of(config, &damaged);
    // Beside RoCE's frames there are only heartbeats and status, which the socket serves.
    let port = roce.as_ref().map_or(address.port(), |_| roce::UDP_PORT);
    let set = XskSet::open(&interfaces, &addresses.current().local, port, cpus.len())
        .map_err(Error::device)?;
    tracing::info!(
        "receive queues: {}; with zero-copy and busy polling: {}; threads: {}",
        set.queues,
        set.zero_copy,
        set.shares.len()
    );
    let tables = Tables::speaking(
        config.protocol,
        Limits {
            engine: "afxdp",
            max_payload: max_payload(config.protocol, set.mtu),
            queue_bytes: Limits::RING_BYTES,
            queue_frames: usize::MAX,
        },
    );
    let kernel = Arc::new(Kernel {
        socket: socket
            .duplicate()
            .map_err(|source| Error::Listen { address, source })?,
        damaged,
    });
    // The socket's thread comes first, so that the control plane's clock holds no queue up.
    let mut pollers = vec![Poller::new(socket, None, None)];
    for (ports, cpu) in set.shares.into_iter().zip(cpus) {
        let wire = Framed {
            ports,
            host: Arc::clone(&kernel),
            addresses: addresses.clone(),
            udp_port: address.port(),
            roce: roce.clone(),
        };
        pollers.push(Poller::new(wire, Some(tables.clone()), cpu));
    }
    Ok(Started {
        address,
        mac: None,
        plane: Box::new(Plane {
            tables,
            damaged: Arc::clone(&kernel.damaged),
            frames_only: true,
            roce_only: roce.is_some(),
        }),
        pollers,
        interfaces,
        ports: Box::new(Holding(addresses, set.attachments)),
    })
}

struct Kernel {
    /// Routes to the switch upstream, until its answer has shown the next hop.
    socket: UdpSocket,
    damaged: Arc<AtomicU64>,
}

impl Host for Arc<Kernel> {
    /// The program takes only our UDP frames, so this one is shorter than its header says.
    fn other_frame(&mut self, _: u8, _: &[u8], _: &mut impl FrameSender) {
        self.damaged.fetch_add(1, Ordering::Relaxed);
    }

    fn send_unlinked(&mut self, to: Peer, datagram: &[u8], _: &mut impl FrameSender) {
        let _ = self.socket.send_to(datagram, to.remote);
    }
}
