//! The facts of a host and a NIC that a measurement is cited with.

use std::path::Path;

use wiresum_protocol::wire::status::{HostStatus, PortStatus};

use crate::ethtool::Ethtool;
use crate::sysfs;

pub fn this_host() -> HostStatus {
    let (system, cpus) = (
        rustix::system::uname(),
        sysfs::text(Path::new("/proc"), "cpuinfo"),
    );
    let mut pairs = cpus.lines().filter_map(|line| line.split_once(':'));
    let model = pairs.find(|(key, _)| key.trim() == "model name");
    HostStatus {
        cpu: model.map_or_else(
            || system.machine().to_string_lossy().into(),
            |(_, name)| name.trim().into(),
        ),
        kernel: system.release().to_string_lossy().into(),
    }
}

/// What the kernel says of its interface of that name, but for the link's state and MTU.
pub fn describe_nic(name: &str) -> PortStatus {
    let (ethtool, name) = (Ethtool(name), name.to_owned());
    let info = ethtool.driver_info();
    PortStatus {
        name,
        pci_id: info.as_ref().and_then(|info| pci_id(&info.bus)),
        driver: info.map(|info| info.driver).unwrap_or_default(),
        mbit_per_s: ethtool.mbit_per_s(),
        ..PortStatus::default()
    }
}

/// Of the device at a bus address.
pub(crate) fn pci_id(address: &str) -> Option<String> {
    let device = Path::new(sysfs::PCI_DEVICES).join(address);
    let number = |file| Some(sysfs::text(&device, file).strip_prefix("0x")?.to_owned());
    Some(format!("{}:{}", number("vendor")?, number("device")?))
}
