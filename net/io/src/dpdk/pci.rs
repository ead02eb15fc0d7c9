//! What sysfs says of a PCI device. Reading it changes nothing.

use std::path::Path;

use rustix::fs::{Access, access};

use crate::sysfs::{PCI_DEVICES, entries, link, name_of, text};

const BRIDGE_CLASS: &str = "0x0604";

#[derive(Clone, Debug, Default)]
pub struct PciDevice {
    /// The kernel's.
    pub driver: Option<String>,
    /// The kernel's interfaces on it in this namespace, each with whether it is up.
    pub interfaces: Vec<(String, bool)>,
    pub has_verbs: bool,
    pub group: Option<IommuGroup>,
}

#[derive(Clone, Debug, Default)]
pub struct IommuGroup {
    /// Its file under `/dev/vfio`.
    pub file: String,
    pub is_denied: bool,
    /// Another member that a kernel driver uses for DMA, and that driver.
    pub conflict: Option<(String, String)>,
}

impl PciDevice {
    /// `None` if there is no such device.
    pub fn read(address: &str) -> Option<PciDevice> {
        let folder = Path::new(PCI_DEVICES).join(address);
        // virtio has a device of its own in between.
        let virtio = entries(&folder).filter(|path| name_of(path).starts_with("virtio"));
        let holders = virtio.chain([folder.clone()]);
        let interfaces = holders.flat_map(|holder| entries(&holder.join("net")));
        let is_up = |path: &Path| {
            let flags = i32::from_str_radix(text(path, "flags").trim_start_matches("0x"), 16);
            flags.is_ok_and(|flags| flags & libc::IFF_UP != 0)
        };
        // Representors are named as in `pf0vf1` and `c1pf0`, and are not the port's own.
        let interfaces = interfaces.filter(|path| !text(path, "phys_port_name").contains("pf"));
        folder.exists().then(|| PciDevice {
            driver: link(&folder, "driver"),
            interfaces: Vec::from_iter(interfaces.map(|path| (name_of(&path), is_up(&path)))),
            has_verbs: entries(&folder.join("infiniband_verbs")).next().is_some(),
            group: IommuGroup::of(&folder),
        })
    }
}

impl IommuGroup {
    fn of(device: &Path) -> Option<IommuGroup> {
        let number = link(device, "iommu_group")?;
        let file = match text(device, "iommu_group/name").as_str() {
            "vfio-noiommu" => format!("/dev/vfio/noiommu-{number}"),
            _ => format!("/dev/vfio/{number}"),
        };
        let conflict = entries(&device.join("iommu_group/devices")).find_map(|other| {
            let driver = link(&other, "driver")?;
            let is_harmless = name_of(&other) == name_of(device)
                || driver.contains("vfio")
                || driver == "pci-stub"
                || text(&other, "class").starts_with(BRIDGE_CLASS);
            (!is_harmless).then(|| (name_of(&other), driver))
        });
        Some(IommuGroup {
            is_denied: access(&file, Access::READ_OK | Access::WRITE_OK).is_err(),
            file,
            conflict,
        })
    }
}
