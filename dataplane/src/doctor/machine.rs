//! The facts that the doctor gathers. Gathering them changes nothing.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use wiresum_netio::{allowed_cpus, dpdk};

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
