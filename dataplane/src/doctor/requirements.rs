//! What each engine and transport needs of the machine and of the interface.

use std::collections::BTreeMap;

use rustix::net::{AddressFamily, SocketType, socket};
use wiresum_ebpf::{Error as XdpError, SwitchProgram, XskRedirect};
use wiresum_netio::{Error as PortError, Interface, Nic, Transport, UmemConfig, XdpUse, dpdk};

use super::interface::InterfaceReport;
use super::machine::Machine;
use super::pci::PciPort;
use super::readiness::Readiness;
use crate::Engine;

/// The socket buffer with which the `udp` engine and transport never shrink a window.
const RECOMMENDED_RMEM: u64 = 8 << 20;

/// What is checked.
pub(super) enum Target {
    Machine,
    Interface {
        named: Box<InterfaceReport>,
        /// Where XDP meets its frames: on itself, or below a VLAN or a bond.
        nics: Result<Vec<InterfaceReport>, PortError>,
    },
    Port(PciPort),
}

pub(super) struct Requirements<'a> {
    pub machine: &'a Machine,
    pub target: &'a Target,
}

impl Requirements<'_> {
    pub fn engines(&self) -> BTreeMap<&'static str, Readiness> {
        let readiness = |engine| match engine {
            Engine::Udp => self.udp(),
            Engine::Xdp => self.xdp(SwitchProgram::load(&[], 0).map(drop), XdpUse::Redirect),
            Engine::AfXdp => {
                let redirect = XskRedirect::load(&[], 0).map(drop);
                self.afxdp(redirect, self.engine_locked_bytes())
            }
            Engine::Dpdk => self.dpdk(),
        };
        let engines = Engine::ALL.iter();
        engines.map(|&it| (it.name(), readiness(it))).collect()
    }

    pub fn transports(&self) -> BTreeMap<&'static str, Readiness> {
        let readiness = |transport: Transport| match transport.try_xdp_program() {
            None if transport == Transport::Dpdk => self.dpdk(),
            None if transport == Transport::Verbs => self.verbs(),
            None => self.udp(),
            Some(loaded) => self.afxdp(loaded, self.transport_locked_bytes()),
        };
        let transports = Transport::ALL.iter();
        transports.map(|&it| (it.name(), readiness(it))).collect()
    }

    fn nics(&self) -> &[InterfaceReport] {
        match self.target {
            Target::Interface { nics: Ok(nics), .. } => nics,
            _ => &[],
        }
    }

    /// With no NIC to check, a plain one stands in.
    fn facts(&self) -> Vec<Nic> {
        match self.nics() {
            [] => vec![Nic {
                mtu: 1500,
                xdp: Some(Default::default()),
                ..Nic::default()
            }],
            nics => nics.iter().map(|nic| nic.facts.clone()).collect(),
        }
    }

    /// It has a socket on every queue.
    fn engine_locked_bytes(&self) -> u64 {
        let nics = self.facts();
        let total = nics.iter().map(Nic::receive_queues).sum();
        let locked = |nic| {
            UmemConfig::of_switch(nic, total).locked_bytes(nic) * u64::from(nic.receive_queues())
        };
        nics.iter().map(locked).sum()
    }

    /// It has a socket on the queue that its replies reach.
    fn transport_locked_bytes(&self) -> u64 {
        let locked = |nic| UmemConfig::WORKER.locked_bytes(nic);
        self.facts().iter().map(locked).max().unwrap_or(0)
    }

    /// What everything needs that goes through an interface.
    pub(super) fn basics(&self, capabilities: &[&str]) -> Readiness {
        let mut readiness = Readiness::ready();
        let mut lacking = capabilities.to_vec();
        lacking.retain(|capability| !self.machine.holds(capability));
        if !lacking.is_empty() {
            readiness.add_problem(format!(
                "it lacks {}; run as root, or grant that with systemd's AmbientCapabilities or \
                 Docker's --cap-add",
                lacking.join(", ")
            ));
        }
        match self.target {
            Target::Interface { named, .. } if !named.up => {
                readiness.add_problem(PortError::InterfaceDown(named.name.clone()))
            }
            Target::Port(port) => readiness.add_problem(port.lacks_interface()),
            _ => {}
        }
        readiness
    }

    fn udp(&self) -> Readiness {
        let mut readiness = self.basics(&[]);
        let is_small = self
            .machine
            .rmem_max_bytes
            .is_some_and(|it| it < RECOMMENDED_RMEM);
        if is_small && !self.machine.holds("CAP_NET_ADMIN") {
            readiness.advise(format!(
                "large vectors get small windows; `sysctl -w net.core.rmem_max={RECOMMENDED_RMEM}` fixes that"
            ));
        }
        readiness
    }

    fn xdp(&self, loaded: Result<(), XdpError>, usage: XdpUse) -> Readiness {
        if let Target::Port(_) = self.target {
            return self.basics(&[]);
        }
        let mut readiness = match loaded {
            Ok(()) => self.basics(&[]),
            // CAP_SYS_ADMIN stands in for some of these, so they count only after a failure.
            Err(_) => self.basics(&["CAP_BPF", "CAP_PERFMON", "CAP_NET_ADMIN"]),
        };
        match loaded {
            Err(XdpError::NoPrivilege) if readiness.ready => readiness.add_problem(
                "the kernel forbids loading XDP programs in spite of the capabilities; leave the \
                 user namespace, or allow bpf() in the seccomp profile",
            ),
            Err(error) if readiness.ready || matches!(error, XdpError::NotBuilt) => {
                readiness.add_problem(error)
            }
            _ => {}
        }
        if let Target::Interface { named, nics } = self.target {
            match nics {
                Err(refusal) => readiness.add_problem(refusal),
                Ok(nics) if nics.is_empty() => readiness.add_problem(format!(
                    "the bond of {} has no members; add one with `ip link set NIC master BOND`",
                    named.name
                )),
                Ok(nics) => nics.iter().for_each(|nic| nic.check(usage, &mut readiness)),
            }
            if usage == XdpUse::Redirect {
                let facts = Vec::from_iter(self.nics().iter().map(|nic| &nic.facts));
                readiness.require(Nic::check_together(&facts));
            }
        }
        readiness
    }

    fn afxdp(&self, loaded: Result<(), XdpError>, locked: u64) -> Readiness {
        let mut readiness = self.xdp(loaded, XdpUse::Socket);
        match socket(AddressFamily::XDP, SocketType::RAW, None) {
            Ok(_) => {}
            Err(rustix::io::Errno::PERM) => readiness
                .add_problem("an AF_XDP socket needs CAP_NET_RAW; run as root, or grant it"),
            Err(error) => readiness.add_problem(format!(
                "cannot open an AF_XDP socket: {error}; the kernel needs CONFIG_XDP_SOCKETS"
            )),
        }
        let limit = self.machine.memlock_bytes.unwrap_or(u64::MAX);
        if limit < locked && !self.machine.holds("CAP_IPC_LOCK") {
            readiness.add_problem(format!(
                "its sockets lock about {} MiB, which is past the limit; raise `ulimit -l`, or \
                 grant CAP_IPC_LOCK",
                locked.div_ceil(1 << 20)
            ));
        }
        readiness
    }

    fn dpdk(&self) -> Readiness {
        if let Target::Port(port) = self.target {
            return dpdk_on(port);
        }
        let mut readiness = self.basics(&["CAP_NET_RAW", "CAP_NET_ADMIN"]);
        if self.machine.memlock_bytes.is_some() && !self.machine.holds("CAP_IPC_LOCK") {
            readiness.advise(
                "several queues or large frames need CAP_IPC_LOCK, or a larger `ulimit -l`",
            );
        }
        readiness.require(dpdk::version().map(drop));
        if let Target::Interface { named, .. } = self.target {
            readiness.require(dpdk::check_gro(&Interface::from(&named.device)));
        }
        if self.machine.free_huge_page_bytes == 0 {
            readiness.advise(
                "a PCI port needs huge pages (`dpdk-hugepages.py --setup 1G`); --iface needs none",
            );
        }
        readiness
    }
}

fn dpdk_on(port: &PciPort) -> Readiness {
    let arguments = ["-a", &port.bus.address, "--in-memory"].map(str::to_owned);
    let mut readiness = Readiness::of(dpdk::check_arguments(&arguments));
    if readiness.ready {
        readiness.advise(format!(
            "take it with `--eal-args '{}'`",
            arguments.join(" ")
        ));
    }
    readiness
}
