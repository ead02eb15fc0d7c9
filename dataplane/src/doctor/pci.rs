//! Network devices that have no interface, as when they are bound to `vfio-pci` for DPDK.

use std::collections::BTreeSet;
use std::fs;

use serde::Serialize;
use wiresum_netio::PCI_DEVICES;
use wiresum_netio::nic::Bus;

/// The start of the PCI class of network controllers.
const NETWORK_CLASS: &str = "0x02";
/// These leave a device to a process.
const USERSPACE_DRIVERS: [&str; 3] = ["vfio-pci", "uio_pci_generic", "igb_uio"];

#[derive(Debug, Serialize)]
pub(super) struct PciPort {
    #[serde(flatten)]
    pub bus: Bus,
}

impl PciPort {
    /// `address` may lack its domain, as `lspci` prints it.
    pub fn find(address: &str) -> Option<PciPort> {
        let whole = [
            address.to_lowercase(),
            format!("0000:{}", address.to_lowercase()),
        ];
        PciPort::all().find(|port| whole.contains(&port.bus.address))
    }

    /// Those that no driver of the kernel's network stack holds.
    pub fn spare() -> Vec<PciPort> {
        PciPort::all().filter(PciPort::is_spare).collect()
    }

    /// In the order of their addresses.
    fn all() -> impl Iterator<Item = PciPort> {
        let entries = fs::read_dir(PCI_DEVICES).into_iter().flatten().flatten();
        let networks = entries.filter(|device| {
            let class = fs::read_to_string(device.path().join("class"));
            class.is_ok_and(|class| class.starts_with(NETWORK_CLASS))
        });
        let addresses = BTreeSet::from_iter(networks.flat_map(|it| it.file_name().into_string()));
        let buses = addresses.into_iter().filter_map(|it| Bus::read(&it, None));
        buses.map(|bus| PciPort { bus })
    }

    fn is_spare(&self) -> bool {
        let driver = self.bus.driver.as_deref();
        driver.is_none_or(|driver| USERSPACE_DRIVERS.contains(&driver))
    }

    /// Why only the `dpdk` engine can use it.
    pub fn lacks_interface(&self) -> String {
        let address = &self.bus.address;
        match self.is_spare() {
            true => format!(
                "{address} has no interface; `echo > {PCI_DEVICES}/{address}/driver_override; \
                 {}echo {address} > /sys/bus/pci/drivers_probe` gives it back to the kernel",
                self.bus.driver.as_ref().map_or(String::new(), |_| format!(
                    "echo {address} > {PCI_DEVICES}/{address}/driver/unbind; "
                ))
            ),
            false => format!("{address} has no interface in this network namespace"),
        }
    }
}
