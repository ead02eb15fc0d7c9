//! A guest's NICs as PCI devices. Binding one to its driver anew undoes all that a test did to it.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs;
use std::mem::transmute;
use std::path::PathBuf;

use super::{Guest, eventually, setting};

/// By its place in the guest's list.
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
            "this test needs {count} NICs, and the guest has {present}; boot it with `conformance/guest/run --nic {nic} --nics {count}`"
        );
        let devices = Vec::from_iter((0..count).map(Device));
        Device::give_back(&devices);
        for device in &devices {
            fs::write(device.mark(), "").expect("/run is writable");
        }
        devices
    }

    /// DPDK may hold a device until its process ends, and unbinding would wait for that. Then the
    /// next process gives it back.
    pub fn give_back(devices: &[Device]) {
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

    /// A PCI port that a switch has closed is gone for the rest of the process, unless DPDK probes
    /// its device again. A switch must have run on it, and none may use DPDK meanwhile.
    pub fn replug_in_dpdk(self) {
        type Remove = unsafe extern "C" fn(*const c_char, *const c_char) -> c_int;
        type Add = unsafe extern "C" fn(*const c_char, *const c_char, *const c_char) -> c_int;
        let address = CString::new(self.address()).expect("it has no NUL");
        let (bus, name) = (c"pci".as_ptr(), address.as_ptr());
        // SAFETY: these are the signatures in `rte_dev.h`, and the strings end in NUL. The EAL has
        // started, since a switch has run, and nothing else calls it.
        let results = unsafe {
            let remove = transmute::<*mut c_void, Remove>(symbol(c"rte_eal_hotplug_remove"));
            let add = transmute::<*mut c_void, Add>(symbol(c"rte_eal_hotplug_add"));
            [remove(bus, name), add(bus, name, c"".as_ptr())]
        };
        assert_eq!(results, [0, 0], "DPDK probes {address:?} again");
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
        super::evidence::holds_vfio_group(std::process::id(), &self.address())
    }

    fn file(self, name: &str) -> PathBuf {
        format!("/sys/bus/pci/devices/{}/{name}", self.address()).into()
    }

    /// Exists from when a test takes the device until it has been reset.
    fn mark(self) -> PathBuf {
        format!("/run/nic-{}-is-used", self.0).into()
    }
}

/// From a library that this process has loaded.
fn symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name ends in NUL.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!address.is_null(), "{name:?} is not loaded");
    address
}
