//! A diagnosis for a terminal.

use std::fmt::{self, Display, Formatter};

use wiresum_netio::Nic;
use wiresum_netio::nic::{Bus, Cpus, Iommu};
use wiresum_netio::status::printable;

use super::{Diagnosis, InterfaceReport, Machine, Readiness};
use crate::status::size;

const LABEL: usize = 17;

impl Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        machine(f, &self.machine)?;
        for report in &self.interfaces {
            line(f, &printable(&report.name), describe(report))?;
            if self.iface.is_some() {
                settings(&report.facts).try_for_each(|text| line(f, "", text))?;
            }
        }
        for port in &self.pci_ports {
            let driver = port.bus.driver.as_deref().unwrap_or("none");
            let text = format!("no interface, driver {driver}");
            line(f, &port.bus.address, text)?;
            line(f, "", locality(&port.bus))?;
        }
        writeln!(f)?;
        for (suffix, group) in [
            (" engine", &self.engines),
            (" transport", &self.transports),
            ("", &self.tools),
        ] {
            for (name, one) in group {
                readiness(f, &format!("{name}{suffix}"), one)?;
            }
        }
        writeln!(f)?;
        for (protocol, support) in &self.protocols {
            let engines = support.engines.join(", ");
            let transports = support.transports.join(", ");
            let text = format!("a protocol for engines {engines}; transports {transports}");
            line(f, protocol, text)?;
        }
        match self.iface {
            Some(_) => self.interfaces.iter().try_for_each(|it| tuning(f, it)),
            None => writeln!(f, "\nAdd --iface NAME to have an interface checked too."),
        }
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
    let held = if held.is_empty() { "none" } else { &held };
    line(f, "capabilities", held)?;
    line(f, "rmem_max", bytes(machine.rmem_max_bytes, "unknown"))?;
    line(f, "memlock", bytes(machine.memlock_bytes, "unlimited"))?;
    line(f, "DPDK", machine.dpdk.as_deref().unwrap_or("absent"))?;
    line(f, "free huge pages", size(machine.free_huge_page_bytes))
}

fn describe(nic: &InterfaceReport) -> String {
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

/// A line for each group of facts that the driver tells.
fn settings(nic: &Nic) -> impl Iterator<Item = String> {
    let rings = nic.rings.map(|it| {
        let (rx, tx) = (it.rx, it.tx);
        format!(
            "rings: receive {rx} of {}, send {tx} of {}",
            it.max_rx, it.max_tx
        )
    });
    let rss = nic.rss_queues.as_ref().map(|queues| {
        let hashed = match nic.rss_hashes_udp_ports {
            Some(true) => ", by UDP addresses and ports",
            Some(false) => ", by addresses alone",
            None => "",
        };
        // Queues are listed in the notation of CPUs.
        format!(
            "RSS: queues {}{hashed}",
            Cpus::from_iter(queues.iter().copied())
        )
    });
    let interrupts = nic.interrupts_in_use();
    let cpus = Cpus::from_iter(interrupts.iter().flat_map(|it| it.cpus.iter()));
    let interrupts = (!cpus.is_empty()).then(|| format!("receive interrupts: CPUs {cpus}"));
    let coalescing = nic.coalescing.map(|it| match it.adaptive_rx {
        true => "coalescing: adaptive".to_owned(),
        false => format!("coalescing: rx-usecs {}", it.rx_usecs),
    });
    let on = nic.offloads.keys().filter(|name| nic.has_offload(name));
    let on = Vec::from_iter(on.map(String::as_str)).join(", ");
    let offloads = (!on.is_empty()).then(|| format!("offloads: {on}"));
    let bus = nic
        .bus
        .as_ref()
        .map(|bus| format!("at {}, {}", bus.address, locality(bus)));
    [bus, rings, rss, interrupts, coalescing, offloads]
        .into_iter()
        .flatten()
}

fn locality(bus: &Bus) -> String {
    let iommu = match bus.iommu {
        Some(Iommu::Off) => "off",
        Some(Iommu::Passthrough) => "passthrough",
        Some(Iommu::Lazy) => "translating",
        Some(Iommu::Strict) => "translating strictly",
        Some(Iommu::Unmanaged) => "left to its driver",
        None => "unknown",
    };
    match bus.numa_node.zip(bus.local_cpus.as_ref()) {
        Some((node, cpus)) => format!("NUMA node {node} (CPUs {cpus}), IOMMU {iommu}"),
        None => format!("no NUMA node, IOMMU {iommu}"),
    }
}

fn tuning(f: &mut Formatter<'_>, report: &InterfaceReport) -> fmt::Result {
    if !report.tuning.is_empty() {
        let name = printable(&report.name);
        writeln!(
            f,
            "\nTo tune {name}, run these as root, and then the doctor again. Some reset the link."
        )?;
    }
    for advice in &report.tuning {
        writeln!(f, "  # {}", advice.finding)?;
        if let Some(command) = &advice.command {
            writeln!(f, "  {}", printable(command))?;
        }
    }
    Ok(())
}

fn readiness(f: &mut Formatter<'_>, label: &str, readiness: &Readiness) -> fmt::Result {
    line(
        f,
        label,
        if readiness.ready {
            "ready"
        } else {
            "NOT READY"
        },
    )?;
    for problem in &readiness.problems {
        line(f, "", format!("- {problem}"))?;
    }
    for advice in &readiness.advice {
        line(f, "", format!("note: {advice}"))?;
    }
    Ok(())
}
