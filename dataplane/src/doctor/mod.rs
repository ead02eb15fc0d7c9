//! What this machine can run, and how to enable the rest. Programs are loaded to see whether the
//! kernel takes them, but nothing is attached or bound to an interface.

mod machine;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{AddressFamily, SocketType, socket};
use serde::Serialize;
use wiresum_ebpf::{Error as XdpError, Intake, Steering, SwitchProgram};
use wiresum_netio::{Error as PortError, Interface, dpdk, local_addresses};

use crate::{Carrier, Combination, Engine, Error, Protocol};
use machine::{Machine, Nic};

/// The socket buffer with which the `udp` engine and transport never shrink a window.
const AMPLE_RMEM: u64 = 8 << 20;
/// What the sockets lock for each receive queue, at a standard MTU.
const ENGINE_LOCKS: u64 = 8 << 20;
const TRANSPORT_LOCKS: u64 = 5 << 20;

/// It serialises to JSON, and displays as text.
#[derive(Debug, Serialize)]
pub struct Examination {
    #[serde(flatten)]
    machine: Machine,
    interfaces: Vec<Nic>,
    /// The interface that the verdicts hold for.
    iface: Option<String>,
    engines: BTreeMap<&'static str, Verdict>,
    transports: BTreeMap<&'static str, Verdict>,
    protocols: BTreeMap<&'static str, Speakers>,
    /// For callers to fill, with what this crate knows nothing of.
    pub tools: BTreeMap<&'static str, Verdict>,
}

/// What can speak a protocol, on any machine.
#[derive(Debug, Serialize)]
struct Speakers {
    engines: Vec<&'static str>,
    transports: Vec<&'static str>,
}

impl Speakers {
    fn of(protocol: Protocol) -> Speakers {
        let works = |engine, carrier| {
            let combination = Combination {
                protocol,
                engine,
                carrier,
            };
            combination.check().is_ok()
        };
        let engines = Engine::ALL.into_iter().filter(|&it| works(Some(it), None));
        let carriers = Carrier::ALL.into_iter().filter(|&it| works(None, Some(it)));
        Speakers {
            engines: engines.map(Engine::name).collect(),
            transports: carriers.map(Carrier::name).collect(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    ready: bool,
    /// Why it cannot run, each with the fix.
    problems: Vec<String>,
    /// What would make it run better, or might yet stop it.
    advice: Vec<String>,
}

impl Verdict {
    pub fn of(outcome: Result<(), impl Display>) -> Verdict {
        let mut verdict = Verdict::ready();
        verdict.require(outcome);
        verdict
    }

    fn ready() -> Verdict {
        Verdict {
            ready: true,
            problems: Vec::new(),
            advice: Vec::new(),
        }
    }

    fn require(&mut self, outcome: Result<(), impl Display>) {
        if let Err(problem) = outcome {
            self.refuse(problem);
        }
    }

    fn refuse(&mut self, problem: impl Display) {
        self.ready = false;
        self.problems.push(problem.to_string());
    }

    pub fn advise(&mut self, advice: impl Display) {
        self.advice.push(advice.to_string());
    }
}

/// Without an `interface`, it describes those that have an address, and judges only the machine.
pub fn examine(interface: Option<&str>) -> Result<Examination, Error> {
    let interfaces = match interface {
        Some(name) => vec![Nic::read(name)?],
        None => addressed_interfaces()?,
    };
    let machine = Machine::read();
    let patient = Patient {
        machine: &machine,
        nic: interface.and(interfaces.first()),
    };
    let nowhere = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0);
    let (intake, steering) = (Intake::load(&[], 0), Steering::load(nowhere, nowhere));
    let engines = [
        ("udp", patient.udp()),
        ("xdp", patient.xdp(SwitchProgram::load(&[], 0).map(drop))),
        ("afxdp", patient.afxdp(intake.map(drop), ENGINE_LOCKS)),
        ("dpdk", patient.dpdk()),
    ];
    let transports = [
        ("udp", patient.udp()),
        ("afxdp", patient.afxdp(steering.map(drop), TRANSPORT_LOCKS)),
    ];
    Ok(Examination {
        machine,
        interfaces,
        iface: interface.map(str::to_owned),
        engines: engines.into(),
        transports: transports.into(),
        protocols: Protocol::ALL.map(|it| (it.name(), Speakers::of(it))).into(),
        tools: BTreeMap::new(),
    })
}

fn addressed_interfaces() -> Result<Vec<Nic>, Error> {
    let addresses = local_addresses().map_err(Error::device)?.into_iter();
    let outward = addresses.filter(|(_, address)| !address.is_loopback());
    let names: BTreeSet<_> = outward.map(|(name, _)| name).collect();
    // One that has gone since it was listed is of no interest.
    Ok(names.iter().flat_map(|name| Nic::read(name)).collect())
}

struct Patient<'a> {
    machine: &'a Machine,
    nic: Option<&'a Nic>,
}

impl Patient<'_> {
    /// What every engine and transport needs.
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
        if let Some(nic) = self.nic.filter(|nic| !nic.up) {
            verdict.refuse(PortError::InterfaceDown(nic.name.clone()));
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

    fn xdp(&self, loaded: Result<(), XdpError>) -> Verdict {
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
        if let Some(nic) = self.nic {
            check_attaching(nic, &mut verdict);
        }
        verdict
    }

    fn afxdp(&self, loaded: Result<(), XdpError>, locks_per_queue: u64) -> Verdict {
        let mut verdict = self.xdp(loaded);
        match socket(AddressFamily::XDP, SocketType::RAW, None) {
            Ok(_) => {}
            Err(rustix::io::Errno::PERM) => {
                verdict.refuse("an AF_XDP socket needs CAP_NET_RAW; run as root, or grant it")
            }
            Err(error) => verdict.refuse(format!(
                "cannot open an AF_XDP socket: {error}; the kernel needs CONFIG_XDP_SOCKETS"
            )),
        }
        let locks = locks_per_queue * self.nic.map_or(1, |nic| nic.receive_queues.into());
        let limit = self.machine.memlock_bytes.unwrap_or(u64::MAX);
        if limit < locks && !self.machine.holds("CAP_IPC_LOCK") {
            verdict.refuse(format!(
                "its sockets lock about {} MiB, which is past the limit; raise `ulimit -l`, or \
                 grant CAP_IPC_LOCK",
                locks >> 20
            ));
        }
        if let Some(nic) = self.nic {
            if verdict.ready && nic.zero_copy == Some(false) {
                verdict.advise("the driver has no zero-copy, so each frame is copied");
            }
        }
        verdict
    }

    fn dpdk(&self) -> Verdict {
        let mut verdict = self.needs(&["CAP_NET_RAW", "CAP_NET_ADMIN"]);
        if self.machine.memlock_bytes.is_some() && !self.machine.holds("CAP_IPC_LOCK") {
            verdict.advise(
                "several queues or large frames need CAP_IPC_LOCK, or a larger `ulimit -l`",
            );
        }
        verdict.require(dpdk::version().map(drop));
        if let Some(interface) = self.nic.and_then(|nic| Interface::find(&nic.name).ok()) {
            verdict.require(dpdk::refuse_merging(&interface));
        }
        if self.machine.free_huge_page_bytes == 0 {
            verdict.advise(
                "a PCI port needs huge pages (`dpdk-hugepages.py --setup 1G`); --iface needs none",
            );
        }
        verdict
    }
}

/// Foresees what the driver would say to a program.
fn check_attaching(nic: &Nic, verdict: &mut Verdict) {
    let interface = nic.name.clone();
    if let program @ Some(_) = nic.device.program.clone() {
        let interface = interface.clone();
        verdict.refuse(XdpError::Occupied { interface, program });
    }
    if nic.native_xdp == Some(false) {
        return verdict.refuse(XdpError::NoNativeXdp { interface });
    }
    if nic.native_xdp.is_none() {
        verdict.advise("before Linux 6.3 only starting it shows whether the driver has native XDP");
    }
    // Some drivers announce redirection only while they have a program.
    if nic.xdp_redirect == Some(false) {
        verdict.advise("the driver does not announce XDP redirect, which this needs");
    }
}
