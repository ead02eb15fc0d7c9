//! An examination for a terminal.

use std::fmt::{self, Display, Formatter};

use super::machine::{Machine, Nic};
use super::{Examination, Verdict};
use crate::status::{printable, size};

const LABEL: usize = 17;

impl Display for Examination {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        machine(f, &self.machine)?;
        for nic in &self.interfaces {
            line(f, &printable(&nic.name), describe(nic))?;
        }
        writeln!(f)?;
        for (suffix, verdicts) in [
            (" engine", &self.engines),
            (" transport", &self.transports),
            ("", &self.tools),
        ] {
            for (name, one) in verdicts {
                verdict(f, &format!("{name}{suffix}"), one)?;
            }
        }
        writeln!(f)?;
        for (protocol, speakers) in &self.protocols {
            let (engines, transports) =
                (speakers.engines.join(", "), speakers.transports.join(", "));
            line(
                f,
                protocol,
                format!("a protocol for engines {engines}; transports {transports}"),
            )?;
        }
        if self.iface.is_none() {
            writeln!(f, "\nAdd --iface NAME to have an interface judged too.")?;
        }
        Ok(())
    }
}

fn line(f: &mut Formatter<'_>, label: &str, text: impl Display) -> fmt::Result {
    writeln!(f, "{label:LABEL$}{text}")
}

fn machine(f: &mut Formatter<'_>, machine: &Machine) -> fmt::Result {
    let held = machine.capabilities.iter().filter(|(_, held)| **held);
    let held = held.map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let bytes = |value: Option<u64>, otherwise: &str| value.map_or(otherwise.to_owned(), size);
    line(f, "kernel", &machine.kernel)?;
    line(f, "CPUs", machine.cpus)?;
    line(
        f,
        "capabilities",
        if held.is_empty() { "none" } else { &held },
    )?;
    line(f, "rmem_max", bytes(machine.rmem_max_bytes, "unknown"))?;
    line(f, "memlock", bytes(machine.memlock_bytes, "unlimited"))?;
    line(f, "DPDK", machine.dpdk.as_deref().unwrap_or("absent"))?;
    line(f, "free huge pages", size(machine.free_huge_page_bytes))
}

fn describe(nic: &Nic) -> String {
    let answer = |known| match known {
        Some(true) => "yes",
        Some(false) => "no",
        None => "unknown",
    };
    let program = nic.device.program.as_ref();
    format!(
        "{}, driver {}, MTU {}, receive queues: {}\n{:LABEL$}native XDP: {}, zero-copy: {}, XDP program: {}",
        if nic.up { "up" } else { "down" },
        nic.driver.as_deref().unwrap_or("unknown"),
        nic.mtu,
        nic.receive_queues,
        "",
        answer(nic.native_xdp),
        answer(nic.zero_copy),
        program.map_or("none".to_owned(), ToString::to_string),
    )
}

fn verdict(f: &mut Formatter<'_>, label: &str, verdict: &Verdict) -> fmt::Result {
    line(f, label, if verdict.ready { "ready" } else { "NOT READY" })?;
    for problem in &verdict.problems {
        line(f, "", format!("- {problem}"))?;
    }
    for advice in &verdict.advice {
        line(f, "", format!("note: {advice}"))?;
    }
    Ok(())
}
