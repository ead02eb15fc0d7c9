//! What must hold before the EAL starts. It skips a device that it cannot use without saying why,
//! and changes some that it can, so the causes are looked for here first.

use std::fs;
use std::path::Path;

use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::arguments::{Arguments, AutoProbed};
use super::error::{DeviceError, Error};
use super::pci::PciDevice;
use crate::sysfs::{entries, name_of, text};

/// VFIO locks all of DPDK's memory, and no port starts with less than this.
const MIN_LOCKED: u64 = 16 << 20;
const HUGE_PAGES: &str = "/sys/kernel/mm/hugepages";

#[derive(Clone, Debug, Default)]
pub struct HostResources {
    /// Of any size, and with those that the kernel may add on demand.
    pub huge_pages: u64,
    pub free_huge_pages: u64,
    pub can_write_hugetlbfs: bool,
    pub privileges: Privileges,
    pub auto_probed: AutoProbed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Privileges {
    pub net_raw: bool,
    pub net_admin: bool,
    /// In bytes, if there is one and it applies to this process.
    pub lock_limit: Option<u64>,
}

impl HostResources {
    /// `drivers` is the folder from which the EAL loads them.
    pub fn read(drivers: &str) -> HostResources {
        let holds = |folder: &str, prefix| {
            entries(Path::new(folder)).any(|path| name_of(&path).starts_with(prefix))
        };
        let pages = |which| {
            let each = entries(Path::new(HUGE_PAGES)).flat_map(|size| {
                let counts = [which, "nr_overcommit_hugepages"];
                counts.map(|count| text(&size, count).parse().unwrap_or(0))
            });
            each.fold(0, u64::saturating_add)
        };
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
        let is_usable = |mount: &str| match mount.split(' ').collect::<Vec<_>>()[..] {
            [_, path, "hugetlbfs", ..] => access(path, Access::WRITE_OK).is_ok(),
            _ => false,
        };
        HostResources {
            huge_pages: pages("nr_hugepages"),
            free_huge_pages: pages("free_hugepages"),
            can_write_hugetlbfs: mounts.lines().any(is_usable),
            privileges: Privileges::read(),
            auto_probed: AutoProbed {
                mlx5_subfunctions: holds("/sys/bus/auxiliary/devices", "mlx5_core.sf.")
                    && holds(drivers, "librte_common_mlx5."),
                netvsc_interfaces: holds("/sys/bus/vmbus/devices", "")
                    && holds(drivers, "librte_net_vdev_netvsc."),
            },
        }
    }
}

/// Why DPDK, on huge pages, had not `megabytes` for buffers.
pub fn explain_shortage(megabytes: usize) -> DeviceError {
    let free = entries(Path::new(HUGE_PAGES)).filter_map(|size| {
        let name = name_of(&size);
        let kibibytes = name.strip_prefix("hugepages-")?.strip_suffix("kB")?;
        let pages: usize = text(&size, "free_hugepages").parse().ok()?;
        Some(pages * kibibytes.parse::<usize>().ok()? * 1024)
    });
    match free.sum::<usize>() / 1_000_000 {
        free if free <= megabytes => DeviceError::FewHugePages { megabytes, free },
        free => DeviceError::HugePagesWithheld { megabytes, free },
    }
}

impl Privileges {
    pub fn read() -> Privileges {
        let held = capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
        let limit = getrlimit(Resource::Memlock).current;
        Privileges {
            net_raw: held.contains(CapabilitySet::NET_RAW),
            net_admin: held.contains(CapabilitySet::NET_ADMIN),
            lock_limit: limit.filter(|_| !held.contains(CapabilitySet::IPC_LOCK)),
        }
    }

    /// For packet sockets whose rings take `bytes`.
    pub fn check_for_rings(self, bytes: u64) -> Result<(), DeviceError> {
        let lacking = [
            (self.net_raw, "CAP_NET_RAW"),
            (self.net_admin, "CAP_NET_ADMIN"),
        ];
        let lacking = lacking.iter().filter(|(held, _)| !held);
        let lacking: Vec<_> = lacking.map(|&(_, name)| name).collect();
        match lacking[..] {
            [] => self.check_lock_limit(bytes),
            _ => Err(DeviceError::Capabilities(lacking.join(" and "))),
        }
    }

    /// For PCI ports whose buffers take `bytes` in all. DPDK only logs that it cannot map memory
    /// for the device, and the port would then start and get no frame.
    pub fn check_for_buffers(self, bytes: u64) -> Result<(), DeviceError> {
        self.check_lock_limit(MIN_LOCKED + bytes)
    }

    fn check_lock_limit(self, needed: u64) -> Result<(), DeviceError> {
        match self.lock_limit.filter(|&limit| limit < needed) {
            Some(limit) => Err(DeviceError::LockLimit(limit >> 10)),
            None => Ok(()),
        }
    }
}

pub fn check(arguments: &Arguments, host: &HostResources) -> Result<(), Error> {
    for address in arguments.pci_addresses() {
        let verdict = match arguments.no_pci {
            true => Err(DeviceError::NoPci),
            false => check_device(&address, PciDevice::read(&address), host.privileges),
        };
        verdict.map_err(Error::unusable(&address))?;
    }
    check_memory(arguments, host)
}

fn check_memory(arguments: &Arguments, host: &HostResources) -> Result<(), Error> {
    // The files of an earlier run may hold every page, and DPDK deletes those as it starts.
    let within_reach = match arguments.in_memory {
        true => host.free_huge_pages,
        false => host.huge_pages,
    };
    if arguments.no_huge {
        Ok(())
    } else if within_reach == 0 {
        Err(Error::NoHugePages)
    } else if !arguments.in_memory && !host.can_write_hugetlbfs {
        Err(Error::NoHugetlbfs)
    } else {
        Ok(())
    }
}

fn check_device(
    address: &str,
    device: Option<PciDevice>,
    privileges: Privileges,
) -> Result<(), DeviceError> {
    let device = device.ok_or(DeviceError::Absent)?;
    match device.driver.as_deref() {
        Some(driver @ ("mlx5_core" | "mlx4_core")) => check_shared(driver, &device, privileges),
        // Their DPDK drivers work beside the kernel's too, but have no flow isolation.
        Some(driver @ ("mana" | "nfb")) => Err(DeviceError::NoIsolation(driver.to_owned())),
        Some("igb_uio" | "uio_pci_generic") => Ok(()),
        Some("vfio-pci") => {
            let group = device.group.ok_or(DeviceError::NoIommu)?;
            match group.conflict {
                Some((other, driver)) => Err(DeviceError::SharedGroup { other, driver }),
                None if group.is_denied => Err(DeviceError::Denied(group.file)),
                None => privileges.check_lock_limit(MIN_LOCKED),
            }
        }
        _ if device.group.is_none() => Err(DeviceError::NoIommu),
        None => Err(DeviceError::Unbound(address.to_owned())),
        Some(driver) => Err(DeviceError::KernelDriver {
            address: address.to_owned(),
            holder: match device.interfaces.first() {
                Some((interface, _)) => format!("{driver}, as {interface}"),
                None => driver.to_owned(),
            },
        }),
    }
}

fn check_shared(
    driver: &str,
    device: &PciDevice,
    privileges: Privileges,
) -> Result<(), DeviceError> {
    if !device.has_verbs {
        Err(DeviceError::NoVerbs(driver.replace("_core", "_ib")))
    } else if device.interfaces.is_empty() {
        Err(DeviceError::NoInterface)
    } else if let Some((name, _)) = device.interfaces.iter().find(|(_, is_up)| !is_up) {
        // Probing would bring it up, for good.
        Err(DeviceError::Down(name.clone()))
    } else if !privileges.net_raw {
        Err(DeviceError::Capabilities("CAP_NET_RAW".to_owned()))
    } else {
        privileges.check_lock_limit(MIN_LOCKED)
    }
}

#[cfg(test)]
mod tests {
    use super::super::arguments::parse_line;
    use super::super::pci::IommuGroup;
    use super::*;

    const ROOT: Privileges = Privileges {
        net_raw: true,
        net_admin: true,
        lock_limit: None,
    };

    /// A device that lacks nothing, with the kernel's `driver`.
    fn device(driver: &str) -> PciDevice {
        PciDevice {
            driver: Some(driver.to_owned()),
            interfaces: vec![("eth1".to_owned(), true)],
            has_verbs: true,
            group: Some(IommuGroup {
                file: "/dev/vfio/7".to_owned(),
                ..IommuGroup::default()
            }),
        }
    }

    fn verdict(device: PciDevice, privileges: Privileges) -> String {
        let verdict = check_device("0000:3b:00.0", Some(device), privileges);
        verdict.map_or_else(|cause| cause.to_string(), |()| "fit".to_owned())
    }

    #[test]
    fn each_error_of_a_pci_device_is_named_with_its_fix() {
        type Change = fn(&mut PciDevice);
        let cases: [(&str, Change, &str); 13] = [
            ("vfio-pci", |_| (), "fit"),
            ("igb_uio", |it| it.group = None, "fit"),
            ("mlx5_core", |it| it.group = None, "fit"),
            ("mlx4_core", |_| (), "fit"),
            ("ice", |_| (), "driver ice, as eth1"),
            ("ice", |it| it.driver = None, "--bind vfio-pci 0000:3b:00.0"),
            ("ice", |it| it.group = None, "intel_iommu=on"),
            (
                "vfio-pci",
                |it| it.group.as_mut().unwrap().is_denied = true,
                "chown $USER /dev/vfio/7",
            ),
            (
                "vfio-pci",
                |it| it.group.as_mut().unwrap().conflict = Some(("3b:00.1".into(), "ice".into())),
                "--bind vfio-pci 3b:00.1",
            ),
            (
                "mlx5_core",
                |it| it.has_verbs = false,
                "modprobe -a mlx5_ib",
            ),
            ("mlx5_core", |it| it.interfaces[0].1 = false, "set eth1 up"),
            ("mlx5_core", |it| it.interfaces.clear(), "namespace"),
            ("mana", |_| (), "--iface"),
        ];
        for (driver, change, expected) in cases {
            let mut device = device(driver);
            change(&mut device);
            let verdict = verdict(device, ROOT);
            assert!(verdict.contains(expected), "{driver}: {verdict}");
        }
    }

    #[test]
    fn only_the_privilege_that_is_lacking_is_named() {
        let limited = Privileges {
            lock_limit: Some(8 << 20),
            ..ROOT
        };
        assert!(verdict(device("vfio-pci"), limited).contains("8192 KiB"));
        limited.check_for_rings(4 << 20).unwrap();
        limited.check_for_rings(12 << 20).unwrap_err();
        let usual = Privileges {
            lock_limit: Some(64 << 20),
            ..ROOT
        };
        usual.check_for_buffers(24_000_000).unwrap();
        usual.check_for_buffers(100_000_000).unwrap_err();
        let no_raw = Privileges {
            net_raw: false,
            ..ROOT
        };
        assert_eq!(verdict(device("vfio-pci"), no_raw), "fit");
        let refusal = no_raw.check_for_rings(0).unwrap_err().to_string();
        assert!(refusal.contains("lacks CAP_NET_RAW;"), "{refusal}");
    }

    #[test]
    fn huge_pages_are_demanded_only_as_the_arguments_need_them() {
        let verdict = |line, free_huge_pages| {
            let host = HostResources {
                huge_pages: 64,
                free_huge_pages,
                ..HostResources::default()
            };
            check_memory(&parse_line(line).unwrap(), &host)
        };
        verdict("--no-huge", 0).unwrap();
        verdict("--in-memory", 64).unwrap();
        assert!(matches!(verdict("--in-memory", 0), Err(Error::NoHugePages)));
        assert!(matches!(verdict("-l 1", 0), Err(Error::NoHugetlbfs)));
    }
}
