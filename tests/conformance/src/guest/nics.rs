//! Hosts that each have one of the guest's NICs.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use wiresum_collective::{Group, Transport};
use wiresum_dataplane::{Config, Engine};
use wiresum_lab::Host;

use super::pci::Device;
use super::{Guest, eventually};
use crate::switch::PORT;
use crate::{CheckedSwitch, inside, shell};

static IN_USE: Mutex<()> = Mutex::new(());

/// A switch's host, 10.77.0.254, and workers from 10.77.0.1 on. Each is a network namespace with one
/// NIC, `eth0`. Dropping this gives the NICs back with their first settings; drop switches before it.
///
/// QEMU's igb fragments UDP batches, so `tx-udp-segmentation` is off. All else is the driver's default.
pub struct Nics {
    hosts: Vec<Host>,
    devices: Vec<Device>,
    _lock: MutexGuard<'static, ()>,
}

impl Nics {
    /// Returns once all `count` have their link.
    pub fn take(count: usize) -> Nics {
        let lock = IN_USE.lock().unwrap_or_else(PoisonError::into_inner);
        let devices = Device::take(count);
        Nics {
            hosts: make_hosts(&devices),
            devices,
            _lock: lock,
        }
    }

    pub fn switch(&self) -> &Host {
        &self.hosts[0]
    }

    pub fn worker(&self, rank: usize) -> &Host {
        &self.workers()[rank]
    }

    pub fn workers(&self) -> &[Host] {
        &self.hosts[1..]
    }

    /// Moves the last worker's NIC to the switch's host as `name`, down and with no address, for a
    /// bond or a second port. That worker is gone.
    pub fn move_to_switch(&mut self, name: &str) {
        let worker = self.hosts.pop().expect("there is a worker");
        let target = self.switch().namespace_path();
        shell(
            &worker,
            &format!("ip link set eth0 netns {} name {name}", target.display()),
        );
    }

    /// The PCI address of a NIC: the switch's is number 0, and the workers' follow.
    pub fn pci_address(&self, nic: usize) -> String {
        self.devices[nic].address()
    }

    /// Takes a NIC from its host and its driver, and returns its PCI address.
    pub fn bind_to_vfio(&self, nic: usize) -> String {
        self.devices[nic].bind_to_vfio();
        self.pci_address(nic)
    }

    /// A switch on the switch's NIC. For `dpdk` this binds that to VFIO, so let `dpdk` come last.
    pub fn config(&self, engine: Engine) -> Config {
        let mut config = Config::new(engine, SocketAddrV4::new(self.switch().address(), PORT));
        if engine == Engine::Dpdk {
            config.eal_args = eal_args(&self.bind_to_vfio(0));
        }
        config
    }

    /// Returns once the switch's ports have their links, which attaching a program takes away.
    pub fn start(&self, config: &Config) -> CheckedSwitch {
        let switch = CheckedSwitch::start(Some(self.switch()), config).expect("the switch opens");
        await_ports(&switch);
        switch
    }

    /// Runs one job with a rank on each worker.
    pub fn run<T: Send>(
        &self,
        switch: SocketAddrV4,
        transport: Transport,
        work: impl Fn(&mut Group) -> T + Sync,
    ) -> Vec<T> {
        let workers = self.workers();
        let run_rank = |rank| {
            let mut config =
                wiresum_collective::Config::new(&switch.to_string(), "test", rank, workers.len());
            (config.transport, config.timeout) = (transport, Duration::from_secs(30));
            work(&mut Group::join(&config).expect("the rank joins"))
        };
        on_each(workers, run_rank)
    }
}

impl Drop for Nics {
    fn drop(&mut self) {
        Device::release(&self.devices);
    }
}

/// Waits until an interface can carry frames. Most changes to a NIC take its link away for a second.
pub fn await_carrier(host: &Host, interface: &str) {
    // Polling with `ip` would take the emulated CPU from the driver that is awaited.
    let is_ready = || {
        let links = wiresum_ebpf::Device::list().expect("the kernel lists its interfaces");
        let link = links.iter().find(|it| it.name == interface);
        link.is_some_and(|it| it.has_carrier && it.is_running)
    };
    let what = format!("{interface} has its link");
    inside(Some(host), || eventually(&what, is_ready));
}

pub(super) fn await_ports(switch: &CheckedSwitch) {
    eventually("the switch's ports have their links", || {
        switch.handle().status().ports.iter().all(|port| port.up)
    });
}

pub(super) fn eal_args(pci_address: &str) -> Vec<String> {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let arguments = format!(
        "-l 0-{} -a {pci_address} --in-memory --no-telemetry",
        cpus - 1
    );
    arguments.split(' ').map(str::to_owned).collect()
}

/// The first is the switch's.
pub(super) fn make_hosts(devices: &[Device]) -> Vec<Host> {
    let addresses = [254]
        .into_iter()
        .chain(1..)
        .map(|last| Ipv4Addr::new(10, 77, 0, last));
    let host = |address| Host::unconnected(address, "eth0").expect("the namespace is made");
    let hosts = Vec::from_iter(addresses.take(devices.len()).map(host));
    let names = Vec::from_iter(devices.iter().map(|device| device.interface()));
    let offloads = match Guest::this().nic {
        "igb" => "ethtool -K eth0 tx-udp-segmentation off",
        _ => "",
    };
    on_each(&hosts, |index| {
        let (host, address) = (&hosts[index], hosts[index].address());
        move_into(host, &names[index], "eth0");
        let script = format!(
            "{offloads}
             ip -batch - <<END
             address add {address}/24 dev eth0
             link set lo up
             link set eth0 up\nEND"
        );
        shell(host, &script);
        await_carrier(host, "eth0");
    });
    hosts
}

/// Moves an interface from the guest's first namespace into `host`.
pub(super) fn move_into(host: &Host, interface: &str, name: &str) {
    shell(
        host,
        &format!("nsenter --net=/proc/1/ns/net ip link set {interface} netns $$ name {name}"),
    );
}

/// Runs `work` inside all of `hosts` at once, with the number of each.
pub fn on_each<T: Send>(hosts: &[Host], work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let work = &work;
        let spawn = |(index, host)| scope.spawn(move || inside(Some(host), || work(index)));
        let threads = Vec::from_iter(hosts.iter().enumerate().map(spawn));
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.expect("no host's work panics"))
            .collect()
    })
}
