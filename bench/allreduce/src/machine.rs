//! Where and how a run was made, so that its figures can be cited.

use std::fmt;
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wiresum_bench_common::procfs;
use wiresum_lab::{Host, Lab};
use wiresum_netio::{Interface, this_host};

use crate::Settings;

/// DPDK's driver takes no other.
const MEMIF_MTU: usize = 1500;

/// A flat object of texts and numbers. It is published, so it holds no path, address or host name,
/// and not `--mpi-args`, which may hold any of them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Machine(Map<String, Value>);

impl Machine {
    pub(crate) fn timing(settings: &Settings) -> Machine {
        let mut machine = Machine::here(settings.warm_up);
        machine.set("precision", settings.block.then_some("block"));
        machine
    }

    pub(crate) fn here(warm_up: Duration) -> Machine {
        let (mut machine, host) = (Machine::default(), this_host());
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        machine.set("cpu", host.cpu);
        machine.set("cores", cores());
        machine.set("kernel", host.kernel);
        machine.set("os", procfs::value("/etc/os-release", "PRETTY_NAME", '='));
        machine.set("wiresum_version", env!("CARGO_PKG_VERSION"));
        machine.set("date", date(now.unwrap_or_default().as_secs()));
        machine.set("warm_up_seconds", warm_up.as_secs_f64());
        machine
    }

    /// What is not known is left out.
    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            self.0.insert(name.into(), value);
        }
    }

    pub(crate) fn add_lab(&mut self, lab: &Lab) {
        let mtu = |name: &str| Interface::find(name).ok()?.mtu().ok();
        let in_host = |host: &Host| host.run(|| mtu(&host.interfaces()[0])).ok().flatten();
        let (links, mtu) = match lab.network() {
            Some(network) => ("veth", in_host(network.worker(0))),
            None if lab.spec().is_on_memif() => ("memif", Some(MEMIF_MTU)),
            None => ("loopback", mtu("lo")),
        };
        let spec = lab.spec();
        let cpus = wiresum_dataplane::allowed_cpus().ok();
        self.set("allowed_cores", cpus.map(|cpus| cpus.len()));
        self.set("links", links);
        self.set("mtu", mtu);
        self.set("loss", spec.loss.fraction());
        self.set("rate", spec.rate.map(|rate| rate.to_string()));
        self.set("switch_rate", spec.switch_rate.map(|rate| rate.to_string()));
    }

    pub(crate) fn extend(&mut self, other: Machine) {
        self.0.extend(other.0);
    }
}

/// One line, for the table.
impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |(label, name): (&str, &str)| match self.0.get(name)? {
            Value::String(text) => Some(format!("{label}{text}")),
            number => Some(format!("{label}{number}")),
        };
        let parts = [
            ("", "cpu"),
            ("cores: ", "cores"),
            ("hosts: ", "hosts"),
            ("Linux ", "kernel"),
            ("NIC: ", "nic"),
            ("MTU ", "mtu"),
            ("precision: ", "precision"),
            ("wiresum ", "wiresum_version"),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().filter_map(part)).join(", "))
    }
}

fn cores() -> Option<usize> {
    let text = fs::read_to_string("/proc/cpuinfo").ok()?;
    let cpus = text.lines().filter(|line| line.starts_with("processor"));
    Some(cpus.count())
}

/// RFC 3339, in UTC.
fn date(unix_seconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(unix_seconds)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_know_leap_years() {
        assert_eq!(date(0), "1970-01-01T00:00:00Z");
        assert_eq!(date(951_868_799), "2000-02-29T23:59:59Z");
        assert_eq!(date(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
