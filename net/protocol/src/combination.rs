//! The protocols, engines and transports, and the one rule for which of them go together.

use std::fmt;
use std::str::FromStr;

/// A word that names no member of a list.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no {kind} {name:?}; use {choices}")]
pub struct UnknownName {
    kind: &'static str,
    name: String,
    choices: String,
}

impl UnknownName {
    pub fn new(kind: &'static str, name: &str, all: &[impl ToString]) -> UnknownName {
        let mut names: Vec<String> = all.iter().map(ToString::to_string).collect();
        let last = names.pop().unwrap_or_default();
        UnknownName {
            kind,
            name: name.to_owned(),
            choices: format!("{} or {last}", names.join(", ")),
        }
    }
}

/// The wire format that a job speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Ours, in plain UDP.
    #[default]
    Native,
    /// Ours, carried in RoCEv2 frames.
    Roce,
    /// That of SwitchML's P4 program for the Tofino.
    SwitchMl,
}

/// Where the sums happen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Engine {
    /// In user space, behind a UDP socket. It needs no privileges.
    #[default]
    Udp,
    /// In the driver's receive hook.
    Xdp,
    /// In user space, on AF_XDP sockets.
    AfXdp,
    /// In user space, on DPDK ports.
    Dpdk,
}

/// What a worker's transport hands to the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The `udp` transport: the kernel writes the headers.
    Socket,
    /// The `afxdp` transport.
    Frames,
}

/// A switch knows no transport and a rank no engine, so either may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Combination {
    pub protocol: Protocol,
    pub engine: Option<Engine>,
    pub carrier: Option<Carrier>,
}

impl Combination {
    /// Why these cannot work together, and what to use instead.
    pub fn check(self) -> Result<(), String> {
        let why = "its checksum covers the IP header";
        match (self.protocol, self.engine, self.carrier) {
            (Protocol::Roce, Some(engine @ (Engine::Udp | Engine::Xdp)), _) => Err(format!(
                "the {engine} engine cannot speak roce: {why} of each copy of a result, which \
                 this engine does not write; use --engine afxdp or dpdk"
            )),
            (Protocol::Roce, _, Some(Carrier::Socket)) => Err(format!(
                "the udp transport cannot speak roce: {why}, which a socket leaves to the \
                 kernel; use --transport afxdp"
            )),
            _ => Ok(()),
        }
    }
}

impl Protocol {
    pub const ALL: [Protocol; 3] = [Protocol::Native, Protocol::Roce, Protocol::SwitchMl];

    /// As `--protocol` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Protocol::Native => "native",
            Protocol::Roce => "roce",
            Protocol::SwitchMl => "switchml",
        }
    }
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(name: &str) -> Result<Protocol, String> {
        let found = Protocol::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| format!("there is no protocol {name:?}; use native, roce or switchml"))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Engine {
    pub const ALL: [Engine; 4] = [Engine::Udp, Engine::Xdp, Engine::AfXdp, Engine::Dpdk];

    /// As `--engine` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Engine::Udp => "udp",
            Engine::Xdp => "xdp",
            Engine::AfXdp => "afxdp",
            Engine::Dpdk => "dpdk",
        }
    }
}

impl FromStr for Engine {
    type Err = String;

    fn from_str(name: &str) -> Result<Engine, String> {
        let found = Engine::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| {
            format!("this release has no engine {name:?}; it has udp, xdp, afxdp and dpdk")
        })
    }
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl Carrier {
    pub const ALL: [Carrier; 2] = [Carrier::Socket, Carrier::Frames];

    /// Its transport, as `--transport` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Carrier::Socket => "udp",
            Carrier::Frames => "afxdp",
        }
    }
}
