//! What the `verbs` transport needs: libibverbs, and a device that can send RoCEv2 from an address.

use std::net::Ipv4Addr;

use wiresum_netio::verbs::{self, Device, Gid};
use wiresum_netio::{Error, Interface, local_addresses};

use super::readiness::Readiness;
use super::requirements::{Requirements, Target};

impl Requirements<'_> {
    pub(super) fn verbs(&self) -> Readiness {
        let mut readiness = self.basics(&[]);
        let only = match self.target {
            Target::Machine => None,
            Target::Interface { named, .. } => Some(named.name.as_str()),
            Target::Port(_) => return readiness,
        };
        let addresses = verbs::gids()
            .map_err(Error::from)
            .and_then(|_| local_addresses());
        let mut addresses = match addresses {
            Ok(addresses) => addresses,
            Err(error) => {
                readiness.add_problem(error);
                return readiness;
            }
        };
        addresses.retain(|(name, address)| only.map_or(!address.is_loopback(), |it| it == name));
        let mut problems = Vec::new();
        for (name, address) in &addresses {
            match Interface::find(name).and_then(|it| try_port(*address, it)) {
                Ok(gid) => readiness.advise(format!(
                    "{name} sends from {address} on {} port {}, GID {}, with a path MTU of {}",
                    gid.device, gid.port, gid.index, gid.path_mtu
                )),
                Err(problem) => problems.push(problem),
            }
        }
        if addresses.is_empty() {
            let name = only.unwrap_or("INTERFACE");
            readiness.add_problem(format!(
                "a GID comes from an IPv4 address; add one with `ip address add ADDRESS/BITS dev {name}`"
            ));
        }
        if problems.len() == addresses.len() {
            problems.iter().for_each(|it| readiness.add_problem(it));
        }
        readiness
    }
}

/// Makes the queue pair that a rank would, which also tries the limit on locked memory. It is
/// never connected.
fn try_port(address: Ipv4Addr, interface: Interface) -> Result<Gid, Error> {
    let device = Device::open(address, interface)?;
    Ok(verbs::rank_queue_pair(device)?.gid().clone())
}
