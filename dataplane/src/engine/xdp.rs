//! The `xdp` engine: adding, resending and fan-out in the kernel. The socket sees only control.

use std::net::Ipv4Addr;

use wiresum_ebpf::{Attachment, MAX_INTERFACES, SwitchMlProgram, SwitchProgram};
use wiresum_protocol::switch::Dataplane;

use super::addresses::AddressTable;
use super::monitor::Holding;
use super::udp::Socket;
use super::{Started, interfaces};
use crate::serve::Poller;
use crate::{Config, Error, Protocol};

pub fn start(config: &Config) -> Result<Started, Error> {
    match config.protocol {
        Protocol::SwitchMl => start_with(config, SwitchMlProgram::load, SwitchMlProgram::attach),
        _ => start_with(config, SwitchProgram::load, SwitchProgram::attach),
    }
}

fn start_with<P: Dataplane + Send + 'static>(
    config: &Config,
    load: fn(&[Ipv4Addr], u16) -> Result<P, wiresum_ebpf::Error>,
    attach: fn(&mut P, &str, u32) -> Result<Attachment, wiresum_ebpf::Error>,
) -> Result<Started, Error> {
    let (socket, interfaces) = (Socket::bind(config)?, interfaces(config)?);
    if interfaces.len() > MAX_INTERFACES {
        return Err(Error::Device(format!(
            "the xdp engine serves up to {MAX_INTERFACES} interfaces, not {}",
            interfaces.len()
        )));
    }
    let address = socket.address();
    let mut addresses = AddressTable::read(*address.ip(), interfaces.iter().map(Some))?;
    let mut program = load(&addresses.current().local, address.port()).map_err(Error::device)?;
    let attachments = interfaces
        .iter()
        .map(|interface| attach(&mut program, &interface.name, interface.index));
    let attachments: Vec<_> = attachments
        .collect::<Result<_, _>>()
        .map_err(Error::device)?;
    Ok(Started {
        address,
        mac: None,
        plane: Box::new(program),
        pollers: vec![Poller::new(socket, None, None)],
        interfaces,
        ports: Box::new(Holding(addresses, attachments)),
    })
}
