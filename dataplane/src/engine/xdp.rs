//! The `xdp` engine: adding, resending and fan-out in the kernel. The socket sees only control.

use wiresum_ebpf::SwitchProgram;

use super::udp::Socket;
use super::{Started, addresses, interfaces};
use crate::serve::Poller;
use crate::{Config, Error};

pub fn start(config: &Config) -> Result<Started, Error> {
    let (socket, interfaces) = (Socket::bind(config)?, interfaces(config)?);
    let address = socket.address();
    let mut program =
        SwitchProgram::load(&addresses(*address.ip())?, address.port()).map_err(Error::device)?;
    let attachments = interfaces
        .iter()
        .map(|interface| program.attach(&interface.name, interface.index));
    let attachments: Vec<_> = attachments
        .collect::<Result<_, _>>()
        .map_err(Error::device)?;
    Ok(Started {
        address,
        plane: Box::new(program),
        pollers: vec![Poller::new(socket, None, None)],
        interfaces,
        held: Box::new(attachments),
    })
}
