//! Soft RoCE devices on the workers' links. The kernel removes each with its link.

use super::Host;
use super::tool::RDMA;
use crate::Error;

/// Every namespace sees every RDMA device, and a rank tells its own by address and interface
/// index. Labs have the same addresses, so one with such devices numbers its links from here.
pub(super) fn first_interface_index() -> usize {
    fastrand::usize(1000..1 << 30)
}

/// No other device of the machine may have `number`.
pub(super) fn add_device(host: &Host, number: usize) -> Result<(), Error> {
    let (name, link) = (format!("wiresum{number}"), &host.interfaces()[0]);
    let arguments = ["link", "add", &name, "type", "rxe", "netdev", link];
    match host.run(|| RDMA.run(&arguments, ""))? {
        Ok(_) => Ok(()),
        Err(Error::Tool { message, .. }) => Err(Error::NoSoftRoce(message)),
        Err(error) => Err(error),
    }
}
