//! The `xdp` engine: adding, resending and fan-out in the kernel. The socket sees only control.

use std::net::Ipv4Addr;

use wiresum_ebpf::{Attachment, SwitchProgram};
use wiresum_netio::{Interface, Server, local_addresses};
use wiresum_protocol::switch::{Counters, Dataplane, Event, Peer};

use super::Running;
use crate::loss::Lossy;
use crate::{Config, Error};

pub struct Xdp {
    _attachments: Vec<Attachment>,
    program: SwitchProgram,
    /// Datagrams that went round the program, such as fragments.
    strays: u64,
}

impl Xdp {
    pub fn start(config: &Config, server: &Server) -> Result<Xdp, Error> {
        let listen = server.address();
        let interfaces = interfaces(config)?;
        let mut addresses: Vec<Ipv4Addr> = match listen.ip().is_unspecified() {
            true => local_addresses()
                .map_err(Error::device)?
                .into_iter()
                .map(|(_, own)| own)
                .collect(),
            false => vec![*listen.ip()],
        };
        addresses.retain(|address| !address.is_loopback());
        let program = SwitchProgram::load(&addresses, listen.port()).map_err(Error::device)?;
        let attachments = interfaces
            .iter()
            .map(|interface| program.attach(&interface.name, interface.index));
        Ok(Xdp {
            _attachments: attachments
                .collect::<Result<_, _>>()
                .map_err(Error::device)?,
            program,
            strays: 0,
        })
    }
}

fn interfaces(config: &Config) -> Result<Vec<Interface>, Error> {
    let address = *config.listen.ip();
    if config.interfaces.is_empty() {
        return match address.is_unspecified() || address.is_loopback() {
            true => Err(Error::NoInterface),
            false => Ok(vec![Interface::by_address(address).map_err(Error::device)?]),
        };
    }
    let names: std::collections::BTreeSet<_> = config.interfaces.iter().collect();
    names
        .into_iter()
        .map(|name| Interface::by_name(name).map_err(Error::device))
        .collect()
}

impl Running for Xdp {
    fn dataplane(&mut self) -> &mut dyn Dataplane {
        &mut self.program
    }

    fn counters(&self) -> Counters {
        let mut counters = self.program.counters();
        counters[Event::DroppedMalformed] += self.strays;
        counters
    }

    fn handle(&mut self, _: Peer, _: &[u8], _: &mut Lossy<Server>) {
        self.strays += 1;
    }

    fn adds_behind_socket(&self) -> bool {
        false
    }
}
