//! What each engine and transport needs of the machine and of the interface.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{AddressFamily, SocketType, socket};
use wiresum_ebpf::{Error as XdpError, Intake, Steering, SwitchProgram};
use wiresum_netio::{Error as PortError, Interface, Nic, Room, XdpUse, dpdk};

use super::{InterfaceReport, Machine, PciPort, Verdict};

/// The socket buffer with which the `udp` engine and transport never shrink a window.
const AMPLE_RMEM: u64 = 8 << 20;

/// What is judged.
pub(super) enum Subject {
    Machine,
    Interface {
        named: Box<InterfaceReport>,
        /// Where XDP meets its frames: on itself, or below a VLAN or a bond.
        nics: Result<Vec<InterfaceReport>, PortError>,
    },
    Port(PciPort),
}

pub(super) struct Needs<'a> {
    pub machine: &'a Machine,
    pub subject: &'a Subject,
}

impl Needs<'_> {
    pub fn engines(&self) -> BTreeMap<&'static str, Verdict> {
        let switch = SwitchProgram::load(&[], 0).map(drop);
        let intake = Intake::load(&[], 0).map(drop);
        BTreeMap::from([
            ("udp", self.udp()),
            ("xdp", self.xdp(switch, XdpUse::Redirect)),
            ("afxdp", self.afxdp(intake, self.engine_locks())),
            ("dpdk", self.dpdk()),
        ])
    }

    pub fn transports(&self) -> BTreeMap<&'static str, Verdict> {
        let nowhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
        let steering = Steering::load(nowhere, nowhere).map(drop);
        let afxdp = self.afxdp(steering, self.transport_locks());
        BTreeMap::from([("udp", self.udp()), ("afxdp", afxdp)])
    }

    fn nics(&self) -> &[InterfaceReport] {
        match self.subject {
            Subject::Interface { nics: Ok(nics), .. } => nics,
            _ => &[],
        }
    }

    /// With no NIC to judge, a plain one stands in.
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
    fn engine_locks(&self) -> u64 {
        let nics = self.facts();
        let total = nics.iter().map(Nic::receive_queues).sum();
        let locks =
            |nic| Room::of_switch(nic, total).locked_bytes(nic) * u64::from(nic.receive_queues());
        nics.iter().map(locks).sum()
    }

    /// It has a socket on the queue that its replies reach.
    fn transport_locks(&self) -> u64 {
        let locks = |nic| Room::WORKER.locked_bytes(nic);
        self.facts().iter().map(locks).max().unwrap_or(0)
    }

    /// What everything needs that goes through an interface.
    fn needs(&self, capabilities: &[&str]) -> Verdict {
        let mut verdict = Verdict::ready();
        let mut lacking = capabilities.to_vec();
        lacking.retain(|capability| !self.machine.holds(capability));
        if !lacking.is_empty() {
            verdict.refuse(format!(
                "it lacks {}; run as root, or grant that with systemd's AmbientCapabilities or \
                 Docker's --cap-add",
                lacking.join(", ")
            ));
        }
        match self.subject {
            Subject::Interface { named, .. } if !named.up => {
                verdict.refuse(PortError::InterfaceDown(named.name.clone()))
            }
            Subject::Port(port) => verdict.refuse(port.lacks_interface()),
            _ => {}
        }
        verdict
    }

    fn udp(&self) -> Verdict {
        let mut verdict = self.needs(&[]);
        let is_small = self
            .machine
            .rmem_max_bytes
            .is_some_and(|it| it < AMPLE_RMEM);
        if is_small && !self.machine.holds("CAP_NET_ADMIN") {
            verdict.advise(format!(
                "large vectors get small windows; `sysctl -w net.core.rmem_max={AMPLE_RMEM}` mends that"
            ));
        }
        verdict
    }

    fn xdp(&self, loaded: Result<(), XdpError>, usage: XdpUse) -> Verdict {
        if let Subject::Port(_) = self.subject {
            return self.needs(&[]);
        }
        let mut verdict = match loaded {
            Ok(()) => self.needs(&[]),
            // CAP_SYS_ADMIN stands in for some of these, so they count only after a failure.
            Err(_) => self.needs(&["CAP_BPF", "CAP_PERFMON", "CAP_NET_ADMIN"]),
        };
        match loaded {
            Err(XdpError::NoPrivilege) if verdict.ready => verdict.refuse(
                "the kernel forbids loading XDP programs in spite of the capabilities; leave the \
                 user namespace, or allow bpf() in the seccomp profile",
            ),
            Err(error) if verdict.ready || matches!(error, XdpError::NotBuilt) => {
                verdict.refuse(error)
            }
            _ => {}
        }
        if let Subject::Interface { named, nics } = self.subject {
            match nics {
                Err(refusal) => verdict.refuse(refusal),
                Ok(nics) if nics.is_empty() => verdict.refuse(format!(
                    "the bond of {} has no members; add one with `ip link set NIC master BOND`",
                    named.name
                )),
                Ok(nics) => nics.iter().for_each(|nic| nic.judge(usage, &mut verdict)),
            }
            if usage == XdpUse::Redirect {
                let facts = Vec::from_iter(self.nics().iter().map(|nic| &nic.facts));
                verdict.require(Nic::check_together(&facts));
            }
        }
        verdict
    }

    fn afxdp(&self, loaded: Result<(), XdpError>, locks: u64) -> Verdict {
        let mut verdict = self.xdp(loaded, XdpUse::Socket);
        match socket(AddressFamily::XDP, SocketType::RAW, None) {
            Ok(_) => {}
            Err(rustix::io::Errno::PERM) => {
                verdict.refuse("an AF_XDP socket needs CAP_NET_RAW; run as root, or grant it")
            }
            Err(error) => verdict.refuse(format!(
                "cannot open an AF_XDP socket: {error}; the kernel needs CONFIG_XDP_SOCKETS"
            )),
        }
        let limit = self.machine.memlock_bytes.unwrap_or(u64::MAX);
        if limit < locks && !self.machine.holds("CAP_IPC_LOCK") {
            verdict.refuse(format!(
                "its sockets lock about {} MiB, which is past the limit; raise `ulimit -l`, or \
                 grant CAP_IPC_LOCK",
                locks.div_ceil(1 << 20)
            ));
        }
        verdict
    }

    fn dpdk(&self) -> Verdict {
        if let Subject::Port(port) = self.subject {
            return dpdk_on(port);
        }
        let mut verdict = self.needs(&["CAP_NET_RAW", "CAP_NET_ADMIN"]);
        if self.machine.memlock_bytes.is_some() && !self.machine.holds("CAP_IPC_LOCK") {
            verdict.advise(
                "several queues or large frames need CAP_IPC_LOCK, or a larger `ulimit -l`",
            );
        }
        verdict.require(dpdk::version().map(drop));
        if let Subject::Interface { named, .. } = self.subject {
            verdict.require(dpdk::refuse_merging(&Interface::from(&named.device)));
        }
        if self.machine.free_huge_page_bytes == 0 {
            verdict.advise(
                "a PCI port needs huge pages (`dpdk-hugepages.py --setup 1G`); --iface needs none",
            );
        }
        verdict
    }
}

fn dpdk_on(port: &PciPort) -> Verdict {
    let arguments = ["-a", &port.bus.address, "--in-memory"].map(str::to_owned);
    let mut verdict = Verdict::of(dpdk::check_arguments(&arguments));
    if verdict.ready {
        verdict.advise(format!(
            "take it with `--eal-args '{}'`",
            arguments.join(" ")
        ));
    }
    verdict
}
