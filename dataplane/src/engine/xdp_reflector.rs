//! The `xdp` engine's hook with a program that only sends each datagram back, for benchmarks.

use wiresum_ebpf::XskRedirect;
use wiresum_netio::{NicAttachment, Topology, XdpUse};

use super::monitor::EnginePorts;
use super::{OpenEngine, udp, xdp_ports};
use crate::{Config, Error};

/// No thread reads its socket, so that only the program can answer.
pub fn open(config: &Config) -> Result<OpenEngine, Error> {
    let socket = udp::open(config)?;
    let program = XskRedirect::reflector(&[*socket.address.ip()], socket.address.port());
    let program = program.map_err(Error::device)?;
    let network = Topology::read().map_err(Error::device)?;
    let interfaces = xdp_ports(config, &network)?;
    let attached = interfaces.iter().map(|port| {
        let attach = |name: &str, index| program.attach(name, index);
        NicAttachment::new(port, &network.nics_below(port)?, XdpUse::Redirect, attach)
    });
    let ports = XdpReflector {
        _attached: attached.collect::<Result<_, _>>().map_err(Error::device)?,
        _program: program,
    };
    Ok(OpenEngine {
        pollers: Vec::new(),
        interfaces,
        ports: Box::new(ports),
        ..socket
    })
}

struct XdpReflector {
    _attached: Vec<NicAttachment>,
    _program: XskRedirect,
}

impl EnginePorts for XdpReflector {}
