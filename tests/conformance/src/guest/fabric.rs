//! The network of every [`Testbed`](crate::Testbed) in a guest whose NICs are cabled in pairs.
//!
//! Each host has one NIC of a pair. The other is a port of a bridge, where frames can be lost
//! however they were sent. Links take seconds to come up, so a process's testbeds share it.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Deref;
use std::sync::{Condvar, LazyLock, Mutex};

use wiresum_dataplane::{Config, Engine};
use wiresum_lab::{Host, Layout, Loss};

use super::nics::{await_carrier, await_ports, eal_args, make_hosts, move_into, on_each};
use super::pci::Device;
use super::{Guest, assert_uses_vfio, setting};
use crate::switch::PORT;
use crate::{CheckedSwitch, shell};

const WORKERS: usize = 4;
/// For the switch's host, the workers, and the port that DPDK owns.
const PAIRS: usize = 1 + WORKERS + 1;
const VFIO_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 253);
const LOSS_STEPS: f64 = 1e6;

static IDLE: LazyLock<Mutex<Option<Fabric>>> = LazyLock::new(|| Mutex::new(Some(Fabric::build())));
static RETURNED: Condvar = Condvar::new();

pub(crate) struct Fabric {
    /// The first is the switch's.
    hosts: Vec<Host>,
    bridge: Host,
    vfio: Device,
    mtu: u32,
    loss: Loss,
}

/// The sole use of the fabric. Unlike a lock's guard, it can go to another thread.
pub(crate) struct Lease(Option<Fabric>);

impl Fabric {
    pub fn is_present() -> bool {
        setting("CABLING").is_some_and(|cabling| cabling == "pairs")
    }

    /// Of `layout`, the MTU and the loss count. Each host has one NIC, with the queues that it came with.
    pub fn lease(layout: &Layout) -> Lease {
        let fits = layout.workers <= WORKERS && layout.rate.or(layout.switch_rate).is_none();
        assert!(fits, "the guest's NICs cannot be laid out as {layout:?}");
        let idle = IDLE.lock().expect("no holder panics");
        let idle = RETURNED.wait_while(idle, |idle| idle.is_none());
        let mut lease = Lease(idle.expect("no holder panics").take());
        let fabric = lease.0.as_mut().expect("it was idle");
        fabric.set_mtu(layout.mtu);
        fabric.set_loss(layout.loss);
        lease
    }

    fn build() -> Fabric {
        let devices = Device::take(2 * PAIRS);
        let (mut near, far): (Vec<_>, Vec<_>) =
            devices.chunks(2).map(|pair| (pair[0], pair[1])).unzip();
        let vfio = near.pop().expect("there are pairs");
        vfio.bind_to_vfio();
        let bridge =
            Host::unconnected(Ipv4Addr::UNSPECIFIED, "br0").expect("the namespace is made");
        shell(
            &bridge,
            "ip link add br0 up type bridge forward_delay 0 mcast_snooping 0",
        );
        for (index, device) in far.iter().enumerate() {
            move_into(&bridge, &device.interface(), &format!("port{index}"));
            shell(
                &bridge,
                &format!("ip link set port{index} mtu 9000 master br0 up"),
            );
        }
        let hosts = make_hosts(&near);
        (0..PAIRS).for_each(|index| await_carrier(&bridge, &format!("port{index}")));
        Fabric {
            hosts,
            bridge,
            vfio,
            mtu: 1500,
            loss: Loss::NONE,
        }
    }

    fn set_mtu(&mut self, mtu: u32) {
        if std::mem::replace(&mut self.mtu, mtu) != mtu {
            on_each(&self.hosts, |index| {
                shell(&self.hosts[index], &format!("ip link set eth0 mtu {mtu}"));
                await_carrier(&self.hosts[index], "eth0");
            });
        }
    }

    /// ARP is spared, as the testbeds on veth have none.
    fn set_loss(&mut self, loss: Loss) {
        if std::mem::replace(&mut self.loss, loss) != loss {
            let steps = (loss.fraction() * LOSS_STEPS) as u32;
            let rules = format!(
                "flush ruleset; table bridge loss {{ chain cross {{ type filter hook forward priority 0; \
                 ether type ip numgen random mod {LOSS_STEPS} < {steps} drop; }}; }}"
            );
            shell(&self.bridge, &format!("nft '{rules}'"));
        }
    }

    pub fn switch(&self) -> &Host {
        &self.hosts[0]
    }

    pub fn worker(&self, rank: usize) -> &Host {
        &self.hosts[1 + rank]
    }

    /// With `dpdk` the host keeps its own NIC, as SwitchML's controller needs one.
    pub fn config(&self, engine: Engine) -> Config {
        let mut config = Config::new(engine, SocketAddrV4::new(self.switch().address(), PORT));
        if engine == Engine::Dpdk {
            config.listen.set_ip(VFIO_ADDRESS);
            config.eal_args = eal_args(&self.vfio.address());
        }
        config
    }

    /// Waits for its link, and asserts that it runs in the mode that is to be tested.
    pub fn start(&self, config: &Config) -> CheckedSwitch {
        let engine = config.engine;
        let switch = CheckedSwitch::start(Some(self.switch()), config).expect("the switch opens");
        await_ports(&switch);
        let port = switch.port();
        assert_eq!(port.mode, Guest::this().mode(engine), "{port:?}");
        if engine == Engine::Dpdk {
            assert_uses_vfio(std::process::id(), &self.vfio.address());
        }
        switch
    }
}

impl Deref for Lease {
    type Target = Fabric;

    fn deref(&self) -> &Fabric {
        self.0.as_ref().expect("it is held until the drop")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *IDLE.lock().expect("no holder panics") = self.0.take();
        RETURNED.notify_one();
    }
}
