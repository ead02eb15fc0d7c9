//! Soft RoCE devices on the workers' links.

use super::Host;
use super::tool::RDMA;
use crate::Error;

/// Every namespace sees every RDMA device, and a rank tells its own by address and interface
/// index. Labs have the same addresses, so one with such devices numbers its links from here.
pub(super) fn first_interface_index() -> usize {
    fastrand::usize(1000..1 << 30)
}

#[derive(Debug)]
pub(super) struct SoftRoceDevice {
    name: String,
    host: Host,
}

impl SoftRoceDevice {
    /// No other device of the machine may have `number`.
    pub(super) fn add(host: &Host, number: usize) -> Result<SoftRoceDevice, Error> {
        let (name, link) = (format!("wiresum{number}"), &host.interfaces()[0]);
        let arguments = ["link", "add", &name, "type", "rxe", "netdev", link];
        match host.run(|| RDMA.run(&arguments, ""))? {
            Ok(_) => Ok(SoftRoceDevice {
                name,
                host: host.clone(),
            }),
            Err(Error::Tool { message, .. }) => Err(Error::NoSoftRoce(message)),
            Err(error) => Err(error),
        }
    }
}

impl Drop for SoftRoceDevice {
    /// The kernel would remove it after its link, as it does if we are killed. But between the
    /// two, nobody on the machine can make a network namespace.
    fn drop(&mut self) {
        let _ = self
            .host
            .run(|| RDMA.run(&["link", "delete", &self.name], ""));
    }
}
