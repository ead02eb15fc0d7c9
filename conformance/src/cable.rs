//! Real devices in place of the veth pair between a bed's bridge and its switch.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::{LazyLock, Mutex};

use wiresum_lab::Network;

use crate::shell;

/// Pairs of NICs that are cabled to each other and free for the tests, as in `eth0:eth1,eth2:eth3`.
const VARIABLE: &str = "WIRESUM_TEST_CABLES";

static SPARE: LazyLock<Mutex<Vec<Cable>>> = LazyLock::new(|| {
    let cable = |pair: &str| {
        let (switch, bridge) = pair.split_once(':').expect("a cable reads NIC:NIC");
        Cable {
            switch: switch.to_owned(),
            bridge: bridge.to_owned(),
        }
    };
    let pairs = std::env::var(VARIABLE).unwrap_or_default();
    Mutex::new(pairs.split(',').map(cable).collect())
});

/// The names that its two NICs have outside any bed.
pub(crate) struct Cable {
    switch: String,
    bridge: String,
}

impl Cable {
    /// `None` if the tests are to run on veth alone.
    pub fn take() -> Option<Cable> {
        std::env::var_os(VARIABLE)?;
        let cable = SPARE.lock().expect("no holder panics").pop();
        Some(cable.expect("too few cables: run one test at a time"))
    }

    /// The network must have a single NIC.
    pub fn plug_in(&self, network: &Network, mtu: u32) {
        let Cable { switch, bridge } = self;
        let host = network.switch();
        let mac = host.mac().map(|byte| format!("{byte:02x}")).join(":");
        let (outside, address) = (outside(), host.address());
        configure(network, |fabric| {
            format!(
                "ip link delete eth0
                 nsenter --net={outside} ip link set dev {switch} netns $$ name eth0
                 nsenter --net={outside} ip link set dev {bridge} netns {fabric} name uplink
                 nsenter --net={fabric} ip link set dev uplink mtu {mtu} master br0 up
                 ip link set dev eth0 address {mac} mtu {mtu} up
                 ip address add {address}/24 dev eth0
                 for _ in $(seq 50); do
                     nsenter --net={fabric} bridge link show dev uplink | grep -q forwarding && break
                     sleep 0.1
                 done"
            )
        });
    }

    pub fn give_back(self, network: &Network) {
        let Cable { switch, bridge } = &self;
        let outside = outside();
        configure(network, |fabric| {
            format!(
                "ip link set dev eth0 netns {outside} name {switch}
                 nsenter --net={fabric} ip link set dev uplink netns {outside} name {bridge}"
            )
        });
        SPARE.lock().expect("no holder panics").push(self);
    }
}

/// The main thread never leaves the machine's own namespace.
fn outside() -> String {
    format!("/proc/{}/ns/net", std::process::id())
}

/// Runs a script on the switch's host. It is given a file for the bridge's namespace.
fn configure(network: &Network, script: impl FnOnce(&str) -> String) {
    let fabric = network.at_bridge(|| File::open("/proc/thread-self/ns/net"));
    let fabric = fabric.expect("the bridge is reached").expect("it opens");
    let path = format!("/proc/{}/fd/{}", std::process::id(), fabric.as_raw_fd());
    shell(network.switch(), &script(&path));
}
