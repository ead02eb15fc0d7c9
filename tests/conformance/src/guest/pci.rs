//! A guest's NICs as PCI devices. Binding one to its driver anew undoes all that a test did to it.

use std::fs;
use std::path::PathBuf;

use super::{Guest, eventually, setting};

/// By its index in the guest's list.
#[derive(Clone, Copy)]
pub(super) struct Device(usize);

impl Device {
    /// The first `count`, in the state that they had after booting.
    pub fn take(count: usize) -> Vec<Device> {
        let Guest { nic, .. } = Guest::this();
        let present = setting("NICS")
            .and_then(|text| text.parse().ok())
            .unwrap_or(0);
        assert!(
            count <= present,
            "this test needs {count} NICs, and the guest has {present}; boot it with `tests/guest/run --nic {nic} --nics {count}`"
        );
        let devices = Vec::from_iter((0..count).map(Device));
        Device::release(&devices);
        for device in &devices {
            fs::write(device.mark(), "").expect("/run is writable");
        }
        devices
    }

    /// DPDK may hold a device until its process ends, and unbinding would wait for that. Then the
    /// next process gives it back.
    pub fn release(devices: &[Device]) {
        let used = |device: &&Device| device.mark().exists() && !device.is_held_here();
        let used = Vec::from_iter(devices.iter().filter(used));
        // A NIC gets the first free name, so all go before any comes back.
        used.iter().for_each(|device| device.unbind());
        for device in used {
            device.bind("\n");
            fs::remove_file(device.mark()).expect("/run is writable");
        }
    }

    /// Each has a root port, and so a bus, of its own.
    pub fn address(self) -> String {
        format!("0000:{:02x}:00.0", self.0 + 1)
    }

    /// Its name, while it is in the guest's first network namespace.
    pub fn interface(self) -> String {
        let mut name = None;
        eventually("the NIC has an interface", || {
            // A virtio device lies between the PCI device and its interface.
            let children = fs::read_dir(self.file("")).expect("sysfs lists the device");
            let virtio = children
                .flatten()
                .filter(|it| it.file_name().to_string_lossy().starts_with("virtio"));
            let parent = virtio
                .map(|child| child.path())
                .next()
                .unwrap_or(self.file(""));
            name = fs::read_dir(parent.join("net"))
                .ok()
                .and_then(|it| it.flatten().next());
            name.is_some()
        });
        name.expect("it was found")
            .file_name()
            .to_string_lossy()
            .into_owned()
    }

    pub fn bind_to_vfio(self) {
        self.unbind();
        self.bind("vfio-pci");
    }

    fn unbind(self) {
        if self.file("driver").exists() {
            fs::write(self.file("driver/unbind"), self.address()).expect("the driver lets go");
        }
    }

    /// An empty line stands for its own driver.
    fn bind(self, driver: &str) {
        fs::write(self.file("driver_override"), driver).expect("the driver is named");
        fs::write("/sys/bus/pci/drivers_probe", self.address()).expect("the driver binds");
    }

    fn is_held_here(self) -> bool {
        super::inspect::holds_vfio_group(std::process::id(), &self.address())
    }

    fn file(self, name: &str) -> PathBuf {
        format!("/sys/bus/pci/devices/{}/{name}", self.address()).into()
    }

    /// Exists from when a test takes the device until it has been reset.
    fn mark(self) -> PathBuf {
        format!("/run/nic-{}-is-used", self.0).into()
    }
}
