//! What sysfs and procfs say of a NIC. It is found by its bus address, since `/sys/class/net` shows
//! the network namespace of whoever mounted it, and there the same name can be another device's.

use std::path::{Path, PathBuf};

use super::cpus::Cpus;
use crate::sysfs::{entries, link, name_of, value};

/// What precedes the number in the name of a receive queue's interrupt, with one driver or another.
const QUEUE_STEMS: [&str; 7] = [
    "-TxRx-",
    "-Tx-Rx-",
    "-rxtx-",
    "-rx-",
    "-input.",
    "mlx5_comp",
    GVE_STEM,
];
/// The first half of these are for sending.
const GVE_STEM: &str = "gve-ntfy-blk";

#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
#[cfg_attr(test, serde(default, deny_unknown_fields))]
pub struct Bus {
    pub address: String,
    /// The driver of the device itself, such as `vfio-pci`.
    pub driver: Option<String>,
    pub numa_node: Option<u32>,
    pub local_cpus: Option<Cpus>,
    pub iommu: Option<Iommu>,
    /// Those of SR-IOV that are enabled.
    pub virtual_functions: u32,
    /// Whether kernel threads poll the queues, on any CPU, in place of the interrupts' CPUs.
    pub threaded_napi: bool,
    /// Those of the receive queues.
    pub interrupts: Vec<Interrupt>,
    pub virtio: Option<Virtio>,
}

/// How the device's addresses for DMA are treated.
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
#[cfg_attr(any(test, feature = "serde"), serde(rename_all = "snake_case"))]
pub enum Iommu {
    Off,
    Passthrough,
    /// Translated, with invalidations in batches.
    Lazy,
    /// Translated, with an invalidation for each unmapping.
    Strict,
    /// Left to a driver such as VFIO.
    Unmanaged,
}

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
pub struct Interrupt {
    pub queue: u32,
    pub irq: u32,
    /// Where it may be delivered.
    pub allowed_cpus: Cpus,
    /// Where it is delivered now.
    pub cpus: Cpus,
}

/// What the guest and its hypervisor have agreed on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(test, derive(serde::Deserialize))]
#[cfg_attr(test, serde(default, deny_unknown_fields))]
pub struct Virtio {
    pub mergeable_buffers: bool,
    pub access_platform: bool,
    /// The hypervisor states the MTU.
    pub sets_mtu: bool,
    /// The guest takes packets that are longer than the MTU.
    pub guest_gso: bool,
    /// The guest takes packets with unfinished checksums.
    pub guest_checksum: bool,
    /// The guest can turn those two off.
    pub controls_offloads: bool,
}

impl Bus {
    /// `interface` is the device's, if it has one: its name and its number of receive queues.
    pub fn read(address: &str, interface: Option<(&str, u32)>) -> Option<Bus> {
        if address.is_empty() || address.starts_with('.') || address.contains('/') {
            return None;
        }
        let folders = ["pci", "platform"].map(|bus| format!("/sys/bus/{bus}/devices/{address}"));
        let device = folders
            .map(PathBuf::from)
            .into_iter()
            .find(|it| it.exists())?;
        let virtio = entries(&device).find(|path| name_of(path).starts_with("virtio"));
        let net = virtio.as_ref().unwrap_or(&device).join("net");
        let threaded = interface.and_then(|(name, _)| value::<u8>(net.join(name).join("threaded")));
        Some(Bus {
            address: address.to_owned(),
            driver: link(&device, "driver"),
            // A machine without nodes says -1.
            numa_node: value(device.join("numa_node")),
            local_cpus: value(device.join("local_cpulist")),
            iommu: iommu(&device),
            virtual_functions: value(device.join("sriov_numvfs")).unwrap_or(0),
            threaded_napi: threaded.is_some_and(|mode| mode != 0),
            interrupts: interrupts(&device, interface.map_or(0, |(_, queues)| queues)),
            virtio: virtio.and_then(|path| Virtio::read(&path)),
        })
    }
}

impl Virtio {
    fn read(device: &Path) -> Option<Virtio> {
        // One digit for each bit of the specification, from bit 0.
        let bits: String = value(device.join("features"))?;
        let has = |bit: usize| bits.as_bytes().get(bit) == Some(&b'1');
        Some(Virtio {
            mergeable_buffers: has(15),
            access_platform: has(33),
            sets_mtu: has(3),
            guest_gso: [7, 8, 9, 10, 54, 55].into_iter().any(has),
            guest_checksum: has(1),
            controls_offloads: has(2),
        })
    }
}

fn iommu(device: &Path) -> Option<Iommu> {
    let group = device.join("iommu_group");
    if !group.exists() {
        return Some(Iommu::Off);
    }
    match value::<String>(group.join("type"))?.as_str() {
        "identity" => Some(Iommu::Passthrough),
        "DMA-FQ" => Some(Iommu::Lazy),
        "DMA" => Some(Iommu::Strict),
        "unmanaged" => Some(Iommu::Unmanaged),
        _ => None,
    }
}

fn interrupts(device: &Path, queues: u32) -> Vec<Interrupt> {
    let irqs = entries(&device.join("msi_irqs")).filter_map(|it| name_of(&it).parse::<u32>().ok());
    let named =
        irqs.filter_map(|irq| Some((irq, value(format!("/sys/kernel/irq/{irq}/actions"))?)));
    let read = |(queue, irq)| {
        let list = |name| value::<Cpus>(format!("/proc/irq/{irq}/{name}_affinity_list"));
        let allowed_cpus = list("smp")?;
        // It can lag behind a new mask until the next interrupt.
        let is_current = |cpus: &Cpus| cpus.highest().is_some_and(|it| allowed_cpus.contains(it));
        let effective = list("effective").filter(is_current);
        Some(Interrupt {
            queue,
            irq,
            cpus: effective.unwrap_or_else(|| allowed_cpus.clone()),
            allowed_cpus,
        })
    };
    let by_queue = (0..queues).zip(receive_irqs(named.collect()));
    by_queue.filter_map(read).collect()
}

/// Picks the interrupts of receive queues by their names, in the order of the queues.
fn receive_irqs(named: Vec<(u32, String)>) -> Vec<u32> {
    let numbered = named.iter().filter_map(|(irq, name)| {
        let name = name.split("@pci:").next()?;
        let stem = name.trim_end_matches(|it: char| it.is_ascii_digit());
        let number: u32 = name[stem.len()..].parse().ok()?;
        let is_queue = QUEUE_STEMS.iter().any(|known| stem.ends_with(known));
        is_queue.then_some((number, *irq))
    });
    let mut numbered = Vec::from_iter(numbered);
    numbered.sort_unstable();
    let is_gve = named.iter().any(|(_, name)| name.starts_with(GVE_STEM));
    let first = if is_gve { numbered.len() / 2 } else { 0 };
    numbered[first..].iter().map(|&(_, irq)| irq).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receive_interrupts_are_known_by_each_drivers_names() {
        for (names, expected) in [
            ("eth1 eth1-TxRx-10 eth1-TxRx-9", &[2, 1][..]),
            ("eth1-rx-0 eth1-tx-0 eth1-rx-1", &[0, 2]),
            ("ice-0000:3b:00.0:misc ice-eth1-TxRx-0", &[1]),
            ("virtio2-config virtio2-input.0 virtio2-output.0", &[1]),
            (
                "mlx5_async0@pci:0000:3b:00.0 mlx5_comp1@pci:0000:3b:00.0",
                &[1],
            ),
            (
                "gve-ntfy-blk0@pci:0000:00:04.0 gve-ntfy-blk1@pci:0000:00:04.0",
                &[1],
            ),
            ("ena-mgmnt@pci:0000:00:05.0 eth0-Tx-Rx-0", &[1]),
        ] {
            let named = (0..).zip(names.split(' ').map(str::to_owned));
            assert_eq!(receive_irqs(named.collect()), expected, "{names}");
        }
    }
}
