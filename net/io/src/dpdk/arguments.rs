//! What the EAL's arguments ask for. Left to itself the EAL probes every device that it has a driver
//! for, and probing alone can change one, so it is held to those that are named.

use super::error::Error;

/// The EAL's short options that take a value.
const WITH_VALUE: &str = "abcdlmnrsS";
/// Naming one device on a bus hides the others. No subfunction has this number.
const NO_SUBFUNCTION: &str = "auxiliary:mlx5_core.sf.4294967296";
const NETVSC: &str = "net_vdev_netvsc";

#[derive(Debug, Default)]
pub struct Arguments {
    pub devices: Vec<DeviceArg>,
    pub no_pci: bool,
    pub no_huge: bool,
    pub in_memory: bool,
}

/// A device that was given with `-a` or `--vdev`.
#[derive(Debug)]
pub struct DeviceArg {
    /// As [`canonical_name`] spells it.
    pub name: String,
    /// That name and the device's options.
    pub devargs: String,
}

impl DeviceArg {
    pub fn parse(given: &str) -> DeviceArg {
        let (device, options) = given.split_at(given.find(',').unwrap_or(given.len()));
        let name = canonical_name(device);
        let devargs = format!("{name}{options}");
        DeviceArg { name, devargs }
    }

    pub fn options(&self) -> &str {
        self.devargs.split_once(',').map_or("", |(_, rest)| rest)
    }

    /// The entries of its rings, if its driver takes that from the options and ignores what it is
    /// asked for. A memif server is assumed to have its client's.
    pub fn ring_entries(&self) -> Option<usize> {
        let option = |key: &str, default: u32| {
            let value = self
                .options()
                .split(',')
                .find_map(|it| it.strip_prefix(key));
            value.map_or(Some(default), |value| value.parse().ok())
        };
        match &self.name {
            name if name.starts_with("net_memif") => 1_usize.checked_shl(option("rsize=", 10)?),
            name if name.starts_with("net_af_packet") => Some(option("framecnt=", 512)? as usize),
            _ => None,
        }
    }
}

/// The devices off the PCI bus that DPDK would take on this machine, whatever `-a` says of PCI.
#[derive(Clone, Copy, Debug, Default)]
pub struct AutoProbed {
    pub mlx5_subfunctions: bool,
    /// On Hyper-V and Azure: every interface that has no route.
    pub netvsc_interfaces: bool,
}

impl Arguments {
    pub fn parse(words: &[String]) -> Result<Arguments, Error> {
        let mut parsed = Arguments::default();
        let mut words = words.iter().take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let Some((option, attached)) = split(word) else {
                continue;
            };
            // `getopt_long` takes any prefix that fits one option.
            let is = |name: &str, least| option.len() >= least && name.starts_with(option);
            let mut value = || attached.or_else(|| words.next().map(String::as_str));
            if option == "a" || is("allow", 2) || is("vdev", 2) {
                parsed.devices.extend(value().map(DeviceArg::parse));
            } else if option == "b" || is("block", 2) {
                return Err(Error::Blocklist(value().unwrap_or_default().to_owned()));
            }
            parsed.no_pci |= is("no-pci", 4);
            parsed.no_huge |= is("no-huge", 5);
            parsed.in_memory |= is("in-memory", 2);
        }
        Ok(parsed)
    }

    /// The PCI devices that are named, as sysfs spells them.
    pub fn pci_addresses(&self) -> impl Iterator<Item = String> {
        self.devices.iter().filter_map(|it| pci_address(&it.name))
    }

    /// The arguments to add so that nothing else is probed.
    pub fn probe_limits(&self, auto_probed: AutoProbed) -> Vec<String> {
        let names = |part| self.devices.iter().any(|it| it.name.contains(part));
        let mut added = Vec::new();
        if !self.no_pci && self.pci_addresses().next().is_none() {
            added.push("--no-pci".to_owned());
        }
        if auto_probed.mlx5_subfunctions && !names("mlx5_core.sf.") {
            added.push(format!("--allow={NO_SUBFUNCTION}"));
        }
        if auto_probed.netvsc_interfaces && !names(NETVSC) {
            added.push(format!("--vdev={NETVSC},ignore=1"));
        }
        added
    }
}

/// An option's name, and its value if that is in the same word.
fn split(word: &str) -> Option<(&str, Option<&str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let parts = long.split_once('=');
        return Some(parts.map_or((long, None), |(name, value)| (name, Some(value))));
    }
    // Short options may be run together, up to the first that takes a value.
    let letters = word.strip_prefix('-')?;
    let position = letters.find(|letter| WITH_VALUE.contains(letter))?;
    let (name, value) = letters[position..].split_at(1);
    Some((name, Some(value).filter(|value| !value.is_empty())))
}

/// A device's name without its bus, and a PCI address in full. Some releases of DPDK call a device
/// what the user called it, such as `3b:00.0`.
pub fn canonical_name(device: &str) -> String {
    let bare = device.split_once(':').map_or(device, |(_bus, name)| name);
    pci_address(device).unwrap_or_else(|| bare.to_owned())
}

fn pci_address(device: &str) -> Option<String> {
    let (rest, function) = device.trim_start_matches("pci:").split_once('.')?;
    let parts = rest.split(':').chain([function]);
    let numbers = parts.map(|part| u32::from_str_radix(part, 16).ok());
    let (domain, bus, slot, function) = match numbers.collect::<Option<Vec<_>>>()?[..] {
        [bus, slot, function] => (0, bus, slot, function),
        [domain, bus, slot, function] => (domain, bus, slot, function),
        _ => return None,
    };
    Some(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"))
}

#[cfg(test)]
pub fn parse_line(line: &str) -> Result<Arguments, Error> {
    Arguments::parse(&Vec::from_iter(line.split(' ').map(str::to_owned)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_has_one_name_however_it_is_given() {
        for (given, options, name) in [
            ("3B:00.1", ",rxq_cqe_comp_en=0", "0000:3b:00.1"),
            ("pci:0000:3b:00.1", "", "0000:3b:00.1"),
            ("auxiliary:mlx5_core.sf.2", "", "mlx5_core.sf.2"),
            ("net_tap0", ",mac=02:00:00:00:00:01", "net_tap0"),
        ] {
            let device = DeviceArg::parse(&format!("{given}{options}"));
            assert_eq!(device.name, name);
            assert_eq!(device.devargs, format!("{name}{options}"));
        }
    }

    #[test]
    fn a_virtual_devices_rings_are_those_of_its_options() {
        for (given, entries) in [
            ("net_memif0", Some(1024)),
            ("net_memif0,id=3,rsize=6", Some(64)),
            ("net_af_packet0,iface=eth0", Some(512)),
            ("net_af_packet0,framecnt=128,iface=eth0", Some(128)),
            ("3b:00.0", None),
        ] {
            assert_eq!(DeviceArg::parse(given).ring_entries(), entries, "{given}");
        }
    }

    fn added(line: &str, auto_probed: AutoProbed) -> String {
        parse_line(line)
            .unwrap()
            .probe_limits(auto_probed)
            .join(" ")
    }

    #[test]
    fn a_pci_device_is_found_in_every_spelling() {
        for line in [
            "-l 2-5 -a 0000:3b:00.1",
            "-a3B:00.1,rxq_cqe_comp_en=0",
            "-va 3b:0.1",
            "--allow 0000:3b:00.1",
            "--al=pci:3b:00.1",
        ] {
            let found: Vec<_> = parse_line(line).unwrap().pci_addresses().collect();
            assert_eq!(found, ["0000:3b:00.1"], "{line}");
            assert_eq!(added(line, AutoProbed::default()), "");
        }
    }

    #[test]
    fn the_pci_bus_is_not_probed_unless_a_device_on_it_is_named() {
        for line in [
            "-l 2-5",
            "--vdev net_memif0,socket=a",
            "-a auxiliary:mlx5_core.sf.2",
            "-dlibrte_a.so",
            "-l 1 -- -a 3b:00.0",
        ] {
            assert_eq!(added(line, AutoProbed::default()), "--no-pci", "{line}");
        }
        assert_eq!(added("--no-pci", AutoProbed::default()), "");
    }

    #[test]
    fn a_blocklist_is_refused_as_it_takes_all_the_rest() {
        for line in ["-b 3b:00.0", "-b3b:00.0", "-l 1 --block=3b:00.0"] {
            let refusal = parse_line(line).unwrap_err().to_string();
            assert!(refusal.contains("but 3b:00.0"), "{refusal}");
        }
        parse_line("--base-virtaddr 0x100000").unwrap();
    }

    #[test]
    fn subfunctions_and_hyper_v_interfaces_are_hidden_unless_named() {
        let both = AutoProbed {
            mlx5_subfunctions: true,
            netvsc_interfaces: true,
        };
        assert_eq!(
            added("-a 3b:00.0", both),
            "--allow=auxiliary:mlx5_core.sf.4294967296 --vdev=net_vdev_netvsc,ignore=1"
        );
        let named = "-a auxiliary:mlx5_core.sf.2 --vdev net_vdev_netvsc0,iface=eth1";
        assert_eq!(added(named, both), "--no-pci");
    }
}
