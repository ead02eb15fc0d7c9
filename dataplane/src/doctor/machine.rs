//! The facts that the doctor gathers. Gathering them changes nothing.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use wiresum_ebpf::Device;
use wiresum_netio::{Interface, allowed_cpus, dpdk};

use crate::Error;

const CAPABILITIES: [(&str, CapabilitySet); 6] = [
    ("CAP_BPF", CapabilitySet::BPF),
    ("CAP_IPC_LOCK", CapabilitySet::IPC_LOCK),
    ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
    ("CAP_NET_RAW", CapabilitySet::NET_RAW),
    ("CAP_PERFMON", CapabilitySet::PERFMON),
    ("CAP_SYS_ADMIN", CapabilitySet::SYS_ADMIN),
];

#[derive(Debug, Serialize)]
pub(super) struct Machine {
    pub kernel: String,
    pub cpus: usize,
    pub capabilities: BTreeMap<&'static str, bool>,
    pub rmem_max_bytes: Option<u64>,
    /// `None` if there is no limit.
    pub memlock_bytes: Option<u64>,
    pub dpdk: Option<String>,
    /// Of the default size.
    pub free_huge_page_bytes: u64,
}

impl Machine {
    pub fn read() -> Machine {
        let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
        let rmem_max = fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap_or_default();
        let meminfo = fs::read_to_string("/proc/meminfo").unwrap_or_default();
        let memory = |name| {
            let line = meminfo.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|rest| rest.split_whitespace().next()?.parse().ok())
                .unwrap_or(0_u64)
        };
        Machine {
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpus: allowed_cpus().map_or(1, |cpus| cpus.len()),
            capabilities: CAPABILITIES
                .map(|(name, one)| (name, held.contains(one)))
                .into(),
            rmem_max_bytes: rmem_max.trim().parse().ok(),
            memlock_bytes: getrlimit(Resource::Memlock).current,
            dpdk: dpdk::version().ok(),
            free_huge_page_bytes: memory("HugePages_Free:") * memory("Hugepagesize:") * 1024,
        }
    }

    pub fn holds(&self, capability: &str) -> bool {
        self.capabilities[capability]
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Nic {
    pub name: String,
    pub up: bool,
    pub driver: Option<String>,
    pub mtu: u32,
    pub receive_queues: u32,
    /// These three are `None` where the kernel does not tell.
    pub native_xdp: Option<bool>,
    pub xdp_redirect: Option<bool>,
    pub zero_copy: Option<bool>,
    pub xdp_program_id: Option<u32>,
    pub xdp_program_name: Option<String>,
    #[serde(skip)]
    pub device: Device,
}

impl Nic {
    pub fn read(name: &str) -> Result<Nic, Error> {
        let interface = Interface::find(name).map_err(Error::device)?;
        let device = interface.device().map_err(Error::device)?;
        let program = device.program.as_ref();
        Ok(Nic {
            up: device.is_up,
            driver: interface.driver(),
            mtu: device.mtu,
            receive_queues: interface.receive_queues(),
            native_xdp: device.has_native_xdp(),
            xdp_redirect: device.features.map(|features| features.redirect),
            zero_copy: device.features.map(|features| features.zero_copy),
            xdp_program_id: program.map(|program| program.id),
            xdp_program_name: program.and_then(|program| program.name.clone()),
            name: interface.name,
            device,
        })
    }
}
