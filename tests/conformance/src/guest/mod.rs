//! Tests on real drivers, in the guests that `tests/guest/run` boots.
//!
//! Such a test is marked `#[ignore]`, and is in `tests/conformance/tests/` or `tests/e2e/`.
//! `tests/guest/suite` finds it by the end of its name, and gives it a process of its own and
//! four NICs on one hub.
//!
//! | The name ends in | It runs on |
//! |---|---|
//! | `_in_the_guest` | igb and the newest kernel; in the short form too, unless the script leaves it out |
//! | `_on_every_nic_in_the_guest` | The same, and in the full form each kind of NIC on both kernels |
//! | `_on_virtio_in_the_guest`, or `vmxnet3` or `e1000e` | That NIC and the newest kernel |
//! | `_on_veth_in_the_guest` | 6.1 with no NIC, in the short form too: for what could take a host down |
//!
//! ```no_run
//! use wiresum_collective::Transport;
//! use wiresum_conformance::{check_sum, guest::Nics, shell};
//! use wiresum_dataplane::Engine;
//!
//! let nics = Nics::take(3);
//! shell(nics.switch(), "ethtool -L eth0 combined 1");
//! let switch = nics.start(&nics.config(Engine::AfXdp));
//! nics.run(switch.local_addr(), Transport::Udp, |group| check_sum(group, 1000, 0).unwrap());
//! assert_eq!(switch.port().mode, "zero-copy");
//! ```
//!
//! To run one alone: `make guest RUN='target/debug/deps/suite-HASH --ignored NAME'`.

mod fabric;
mod inspect;
mod nics;
mod pci;

use std::path::Path;
use std::time::{Duration, Instant};

use wiresum_collective::Transport;
use wiresum_dataplane::Engine;

pub(crate) use fabric::{Fabric, Lease};
pub use inspect::{assert_uses_vfio, queue_packets, xsk_modes};
pub use nics::{Nics, await_carrier, on_each};

/// A kind of NIC on one kernel, and what its driver can do there.
#[derive(Clone, Copy, Debug)]
pub struct Guest {
    /// As `--nic` and `--kernel` name them.
    pub nic: &'static str,
    pub kernel: &'static str,
    pub native_xdp: bool,
    pub zero_copy: bool,
    /// Whether the emulated device spreads flows over its queues.
    pub rss: bool,
}

const GUESTS: [Guest; 8] = [
    // NIC, kernel, then native XDP, zero-copy and RSS.
    Guest::new("igb", "newest", [true, true, true]),
    Guest::new("igb", "6.1", [true, false, true]),
    Guest::new("virtio", "newest", [true, true, false]),
    Guest::new("virtio", "6.1", [true, false, false]),
    Guest::new("vmxnet3", "newest", [true, false, false]),
    Guest::new("vmxnet3", "6.1", [false, false, false]),
    Guest::new("e1000e", "newest", [false, false, false]),
    Guest::new("e1000e", "6.1", [false, false, false]),
];

impl Guest {
    const fn new(nic: &'static str, kernel: &'static str, abilities: [bool; 3]) -> Guest {
        let [native_xdp, zero_copy, rss] = abilities;
        Guest {
            nic,
            kernel,
            native_xdp,
            zero_copy,
            rss,
        }
    }

    pub fn is_present() -> bool {
        setting("KERNEL").is_some()
    }

    /// The one that this process runs in.
    ///
    /// # Panics
    /// Outside a guest, so that no test takes a real machine's NICs.
    pub fn this() -> Guest {
        let (nic, kernel) = (setting("NIC"), setting("KERNEL"));
        let is_this = |guest: &Guest| {
            Some(guest.nic) == nic.as_deref() && Some(guest.kernel) == kernel.as_deref()
        };
        let guest = GUESTS.into_iter().find(is_this);
        guest.expect("this test runs only under `make guest` or tests/guest/suite")
    }

    /// The `udp` engine and transport, and `dpdk` on VFIO, run on all. The `dpdk` transport is left to
    /// tests of its own, as the EAL would need other arguments for it than for that engine.
    pub fn serves(&self, engine: Engine, transport: Transport) -> bool {
        let needs_xdp =
            matches!(engine, Engine::Xdp | Engine::AfXdp) || transport == Transport::AfXdp;
        transport != Transport::Dpdk && (self.native_xdp || !needs_xdp)
    }

    /// What the switch's status must say of a port, with `dpdk` on VFIO.
    pub fn mode(&self, engine: Engine) -> &'static str {
        match engine {
            Engine::Udp => "socket",
            Engine::Xdp => "native",
            Engine::AfXdp if self.zero_copy => "zero-copy",
            Engine::AfXdp => "copy",
            Engine::Dpdk => "vfio-pci",
        }
    }
}

/// One of the options that this guest was booted with.
fn setting(name: &str) -> Option<String> {
    let value = std::env::var(format!("GUEST_{name}")).ok();
    value.filter(|_| Path::new("/run/guest/job").exists())
}

/// Waits for something that the kernel or a switch does in the background.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 60, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
