//! Network devices that have no interface, as when they are bound to `vfio-pci` for DPDK.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use serde::Serialize;
use wiresum_netio::nic::{Bus, Iommu};

use super::Verdict;

const DEVICES: &str = "/sys/bus/pci/devices";
/// The start of the PCI class of network controllers.
const NETWORK_CLASS: &str = "0x02";
const VFIO: &str = "vfio-pci";
/// These leave a device to a process.
const USERSPACE_DRIVERS: [&str; 3] = [VFIO, "uio_pci_generic", "igb_uio"];
/// VFIO lets a device with one of these share an IOMMU group with its own.
const HARMLESS_DRIVERS: [&str; 3] = [VFIO, "pci-stub", "pcieport"];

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

    fn all() -> impl Iterator<Item = PciPort> {
        let buses = devices(Path::new(DEVICES)).into_iter();
        buses.map(|bus| PciPort { bus }).filter(|port| {
            let class = fs::read_to_string(port.path().join("class"));
            class.is_ok_and(|class| class.starts_with(NETWORK_CLASS))
        })
    }

    fn is_spare(&self) -> bool {
        let driver = self.bus.driver.as_deref();
        driver.is_none_or(|driver| USERSPACE_DRIVERS.contains(&driver))
    }

    fn path(&self) -> PathBuf {
        Path::new(DEVICES).join(&self.bus.address)
    }

    /// Why only the `dpdk` engine can use it.
    pub fn lacks_interface(&self) -> String {
        let address = &self.bus.address;
        match self.is_spare() {
            true => format!(
                "{address} has no interface; `echo > {DEVICES}/{address}/driver_override; \
                 {}echo {address} > /sys/bus/pci/drivers_probe` gives it back to the kernel",
                self.bus.driver.as_ref().map_or(String::new(), |_| format!(
                    "echo {address} > {DEVICES}/{address}/driver/unbind; "
                ))
            ),
            false => format!("{address} has no interface in this network namespace"),
        }
    }

    /// Whether DPDK could take it.
    pub fn judge(&self, verdict: &mut Verdict) {
        let address = &self.bus.address;
        match self.bus.driver.as_deref() {
            Some(VFIO) => self.judge_group(verdict),
            Some(_) if self.is_spare() => {}
            Some(_) => verdict.refuse(self.lacks_interface()),
            None if self.bus.iommu == Some(Iommu::Off) => verdict.refuse(format!(
                "{address} has no driver, and no IOMMU for {VFIO}; turn it on in the firmware, and \
                 on Intel boot with `intel_iommu=on`"
            )),
            None => verdict.refuse(format!(
                "{address} has no driver; run `modprobe {VFIO} && echo {VFIO} > \
                 {DEVICES}/{address}/driver_override && echo {address} > /sys/bus/pci/drivers_probe`"
            )),
        }
    }

    fn judge_group(&self, verdict: &mut Verdict) {
        let group = self.path().join("iommu_group");
        for other in devices(&group.join("devices")) {
            let address = other.address;
            if let Some(driver) = other.driver.filter(|it| !HARMLESS_DRIVERS.contains(&&**it)) {
                verdict.refuse(format!(
                    "{address} is in the same IOMMU group, and {driver} holds it; if the host can \
                     spare it, run `echo {address} > {DEVICES}/{address}/driver/unbind`"
                ));
            }
        }
        let link = fs::read_link(&group).unwrap_or_default();
        let number = link.file_name().unwrap_or_default().to_string_lossy();
        let [node, unsafe_node] = ["", "noiommu-"].map(|kind| format!("/dev/vfio/{kind}{number}"));
        let usable = |node: &str| access(node, Access::READ_OK | Access::WRITE_OK);
        if let Err(error) = usable(&unsafe_node).or_else(|_| usable(&node)) {
            verdict.refuse(format!(
                "cannot use {node}: {error}; run as root, and give a container `--device /dev/vfio`"
            ));
        }
    }
}

/// Those that `directory` names, in order.
fn devices(directory: &Path) -> Vec<Bus> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.filter_map(|it| it.file_name().into_string().ok()));
    names.sort();
    names.iter().filter_map(|it| Bus::read(it, None)).collect()
}
