//! The hosts and NICs of the ranks and of their switch.

use std::collections::BTreeSet;
use std::fs;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use wiresum_collective::Config;
use wiresum_netio::{Topology, describe_nic, this_host};
use wiresum_protocol::wire::status::{HostStatus, PortStatus};

use crate::Error;
use crate::locality::Locality;
use crate::machine::Machine;
use crate::worker::Worker;

/// Where Debian and Fedora keep the names of PCI devices.
const PCI_IDS: [&str; 2] = ["/usr/share/misc/pci.ids", "/usr/share/hwdata/pci.ids"];

/// One host, by the names of `machine`. What it has several of is listed.
#[derive(Serialize, Deserialize)]
struct Facts(Vec<(String, Value)>);

impl Facts {
    fn new(host: HostStatus, nics: &[PortStatus]) -> Facts {
        let of_nics = |fact: fn(&PortStatus) -> Value| distinct(nics.iter().map(fact));
        // A virtual link has only its kind.
        let nic = |nic: &PortStatus| {
            nic.pci_id
                .as_deref()
                .map_or(nic.driver.clone(), name_of)
                .into()
        };
        let facts = [
            ("cpu", host.cpu.into()),
            ("kernel", host.kernel.into()),
            ("nic", of_nics(nic)),
            ("driver", of_nics(|nic| nic.driver.as_str().into())),
            ("link_mbit_per_s", of_nics(|nic| nic.mbit_per_s.into())),
            ("mode", of_nics(|nic| nic.mode.as_str().into())),
        ];
        Facts(facts.map(|(name, value)| (name.into(), value)).into())
    }
}

/// Those of rank 0, all ranks' where they differ, and on rank 0 the switch's if it tells.
pub(crate) fn survey(worker: &mut Worker, config: &Config) -> Result<Machine, Error> {
    let nics = worker
        .nic()
        .map_or_else(|| kernel_nics(config), |nic| Some(vec![nic]));
    let mut machine =
        of_ranks(&worker.gather(&Facts::new(this_host(), &nics.unwrap_or_default()))?);
    if let Some(status) = (config.rank == 0).then(|| worker.switch_status()).flatten() {
        for (name, value) in Facts::new(status.host, &status.ports).0 {
            machine.set(&format!("switch_{name}"), value);
        }
    }
    Ok(machine)
}

fn of_ranks(ranks: &[Facts]) -> Machine {
    let mut machine = Machine::default();
    for (index, (name, first)) in ranks[0].0.iter().enumerate() {
        machine.set(name, first.clone());
        let all = distinct(ranks.iter().map(|facts| facts.0[index].1.clone()));
        if all != *first {
            let plural = name
                .split_once('_')
                .map_or(format!("{name}s"), |(noun, unit)| format!("{noun}s_{unit}"));
            machine.set(&plural, all);
        }
    }
    machine
}

/// Those under the interface that leads to the switch.
fn kernel_nics(config: &Config) -> Option<Vec<PortStatus>> {
    let (locality, network) = (Locality::find(config, false).ok()?, Topology::read().ok()?);
    let nics = network.lowest(locality.interface.index).into_iter();
    Some(nics.map(|nic| describe_nic(&nic.name)).collect())
}

/// The one value that is known, or several as a text.
fn distinct(values: impl Iterator<Item = Value>) -> Value {
    let known = Vec::from_iter(values.filter(|value| !value.is_null() && value != ""));
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    match Vec::from_iter(BTreeSet::from_iter(known.iter().map(text))) {
        texts if texts.len() > 1 => texts.join("; ").into(),
        _ => known.into_iter().next().unwrap_or_default(),
    }
}

fn name_of(pci_id: &str) -> String {
    let list = PCI_IDS
        .iter()
        .find_map(|file| fs::read_to_string(file).ok());
    let name = list.and_then(|list| look_up(&list, pci_id));
    name.map_or(pci_id.to_owned(), |name| format!("{name} [{pci_id}]"))
}

/// In the list each vendor's devices follow it, indented by a tab.
fn look_up(list: &str, pci_id: &str) -> Option<String> {
    let (vendor, device) = pci_id.split_once(':')?;
    let mut lines = list.lines().filter(|line| !line.starts_with('#'));
    let maker = lines.find_map(|line| line.strip_prefix(vendor))?;
    let mut devices = lines.map_while(|line| line.strip_prefix('\t'));
    let model = devices.find_map(|line| line.strip_prefix(device))?;
    Some(format!("{} {}", maker.trim(), model.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_differs_between_hosts_is_listed() {
        let ranks = [("6.8", 25_000), ("6.1", 10_000), ("6.8", 25_000)].map(|(kernel, speed)| {
            let host = HostStatus {
                cpu: "one".into(),
                kernel: kernel.into(),
            };
            let nic = PortStatus {
                driver: "ice".into(),
                mbit_per_s: Some(speed),
                ..PortStatus::default()
            };
            Facts::new(host, &[nic.clone(), nic])
        });
        let expected = serde_json::json!({
            "cpu": "one", "kernel": "6.8", "kernels": "6.1; 6.8", "nic": "ice", "driver": "ice",
            "link_mbit_per_s": 25_000, "links_mbit_per_s": "10000; 25000",
        });
        assert_eq!(serde_json::to_value(of_ranks(&ranks)).unwrap(), expected);
    }

    #[test]
    fn a_device_is_looked_for_among_its_own_vendors() {
        let list = "1111  First\n\t0001  One\n# note\n\t\t0002 0002  Board\n\t0003  Three\n2222  Second\n\t0002  Two\n";
        let names =
            ["1111:0003", "2222:0002", "1111:0002", "3333:0001"].map(|id| look_up(list, id));
        assert_eq!(
            names.each_ref().map(Option::as_deref),
            [Some("First Three"), Some("Second Two"), None, None]
        );
    }
}
