//! The addresses that a switch listens on and the VLANs of its ports, which change as it runs.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use wiresum_ebpf::IngressFilter;
use wiresum_netio::{Interface, Topology};
use wiresum_protocol::wire::frame::Flow;
use wiresum_protocol::wire::vlan::{Subnet, Vlan, arrival_vlan};

use crate::Error;

#[derive(Clone, Default, PartialEq)]
pub struct Addresses {
    /// Those on which frames can come from other hosts.
    pub local: Vec<Ipv4Addr>,
    /// By port, and empty for one without VLANs. A port that the kernel does not know has `None`,
    /// and takes any tag.
    pub subnets: Vec<Option<Vec<Subnet>>>,
    /// An untagged frame to this one is admitted as it is, with no look at the lists.
    pub plain: Option<Ipv4Addr>,
}

impl Addresses {
    fn new(local: Vec<Ipv4Addr>, subnets: Vec<Option<Vec<Subnet>>>) -> Addresses {
        let has_vlans = subnets.iter().flatten().any(|it| !it.is_empty());
        let plain = local.first().copied().filter(|_| !has_vlans);
        Addresses {
            local,
            subnets,
            plain,
        }
    }

    /// The flow with the VLAN that it came on, if it is for us.
    #[inline]
    pub fn admit(&self, port: u8, mut flow: Flow) -> Option<Flow> {
        let (source, destination) = (flow.source.address.ip(), flow.destination.address.ip());
        if let Some(Some(subnets)) = self.subnets.get(usize::from(port))
            && (flow.vlan != Vlan::NONE || !subnets.is_empty())
        {
            flow.vlan = arrival_vlan(subnets, flow.vlan, *source, *destination)?;
        }
        self.local.contains(destination).then_some(flow)
    }
}

/// One thread's view of them. A clone is for another thread.
#[derive(Clone)]
pub struct AddressTable {
    shared: Arc<Shared>,
    version: u64,
    view: Addresses,
}

struct Shared {
    listen: Ipv4Addr,
    /// The index of each port's interface.
    ports: Vec<Option<u32>>,
    latest: Mutex<Addresses>,
    version: AtomicU64,
}

impl AddressTable {
    /// For ports that are on these interfaces of the kernel's, or on none.
    pub fn read<'a>(
        listen: Ipv4Addr,
        ports: impl Iterator<Item = Option<&'a Interface>>,
    ) -> Result<AddressTable, Error> {
        let table = AddressTable::new(listen, ports.map(|port| Some(port?.index)).collect());
        table.sync(&Topology::read().map_err(Error::device)?);
        Ok(table)
    }

    /// For one address, on ports that the kernel does not know.
    pub fn fixed(address: Ipv4Addr) -> AddressTable {
        let mut table = AddressTable::new(address, Vec::new());
        table.view = Addresses::new(vec![address], Vec::new());
        table
    }

    fn new(listen: Ipv4Addr, ports: Vec<Option<u32>>) -> AddressTable {
        let shared = Shared {
            listen,
            ports,
            latest: Mutex::default(),
            version: AtomicU64::new(0),
        };
        AddressTable {
            shared: Arc::new(shared),
            version: 0,
            view: Addresses::default(),
        }
    }

    /// Brings every view up to date.
    pub fn sync(&self, network: &Topology) {
        let Shared { listen, ports, .. } = &*self.shared;
        let mut local = match listen.is_unspecified() {
            true => network.addresses().map(|(_, own)| own).collect(),
            false => vec![*listen],
        };
        local.retain(|address| !address.is_loopback());
        let subnets_of = |port| {
            let subnets = network.has_vlans().then(|| network.subnets(port));
            let subnets = subnets.unwrap_or_default();
            let has_vlans = subnets.iter().any(|subnet| subnet.vlan != Vlan::NONE);
            if has_vlans { subnets } else { Vec::new() }
        };
        let subnets = ports.iter().map(|port| port.map(subnets_of)).collect();
        let (new, mut latest) = (Addresses::new(local, subnets), self.shared.latest());
        if *latest != new {
            *latest = new;
            self.shared.version.fetch_add(1, Ordering::Release);
        }
    }

    /// Brings an XDP program up to date too. `hooks` gives the interfaces that have it for a port.
    pub fn update_program(
        &self,
        listener: &IngressFilter,
        hooks: impl Fn(u32) -> Vec<u32>,
    ) -> Result<(), wiresum_ebpf::Error> {
        let Addresses { local, subnets, .. } = self.shared.latest().clone();
        let ports = self.shared.ports.iter().zip(&subnets);
        let known = ports.filter_map(|(index, subnets)| index.zip(subnets.as_deref()));
        let each = known
            .flat_map(|(port, subnets)| hooks(port).into_iter().map(move |hook| (hook, subnets)));
        listener.update(&local, &Vec::from_iter(each))
    }

    #[inline]
    pub fn current(&mut self) -> &Addresses {
        let version = self.shared.version.load(Ordering::Acquire);
        if version != self.version {
            self.view.clone_from(&self.shared.latest());
            self.version = version;
        }
        &self.view
    }
}

impl Shared {
    fn latest(&self) -> std::sync::MutexGuard<'_, Addresses> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
