//! How a port is set up, decided from what its driver and the kernel say of it.

use wiresum_protocol::wire::MAX_DATAGRAM;
use wiresum_protocol::wire::frame::IP_UDP_LEN;

use super::af_packet;
use super::shim::{BURST, PortSetup};

pub const AF_XDP_DRIVER: &str = "net_af_xdp";
pub const STANDARD_MTU: usize = 1500;
pub const JUMBO_MTU: usize = (IP_UDP_LEN + MAX_DATAGRAM).next_multiple_of(100);
/// The buffers that each thread keeps to itself. It may hold half as many again.
pub const POOL_CACHE: usize = 256;
const RING: u16 = 1024;
/// The most that Intel's NICs take.
const DEEP_RING: u16 = 4096;
const SHORT_RING: u16 = 256;
/// The most that a driver adds to the MTU: Ethernet's header and checksum, two tags, and virtio's.
const FRAME_OVERHEAD: usize = 64;
/// Intel's NICs count a buffer in whole KiB.
const DATA_ROOM_UNIT: usize = 1024;
const MIN_DATA_ROOM: usize = 2048;
/// These hold one buffer for each receive descriptor. Others are allowed two, as vmxnet3 takes.
const ONE_RECEIVE_RING: [&str; 9] = [
    "e1000", "igc", "ixgbe", "i40e", "iavf", "net_ice", "bnxt", "mlx", "virtio",
];
/// What `net_af_xdp` can have in its fill and completion rings, whatever it is asked for.
const AF_XDP_BUFFERS: usize = 5120;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rings {
    #[default]
    Usual,
    /// For a protocol that can lose no frame, so that all in flight must fit the receive ring.
    Deep,
}

impl Rings {
    pub fn receive_entries(self) -> u16 {
        match self {
            Rings::Usual => RING,
            Rings::Deep => DEEP_RING,
        }
    }
}

/// How a port shares its traffic with the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sharing {
    /// The kernel sees nothing of its traffic.
    #[default]
    Owned,
    /// It gets a copy of what the kernel gets.
    Copied,
    /// The NIC gives it the switch's datagrams, and the kernel all else.
    Isolated,
}

#[derive(Clone, Debug, Default)]
pub struct Capabilities {
    pub driver: String,
    pub max_queues: usize,
    pub max_mtu: usize,
    pub has_rss: bool,
    pub interface: Option<InterfaceSettings>,
}

/// Of the kernel's interface on the same link.
#[derive(Clone, Copy, Debug, Default)]
pub struct InterfaceSettings {
    pub mtu: usize,
    pub promiscuous: bool,
    pub all_multicast: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// What the port then carries, which its driver may not know.
    pub mtu: usize,
    /// The longest frame that a buffer holds.
    pub data_room: usize,
    pub setup: PortSetup,
}

/// Whether the interface that `driver` reports was the host's before DPDK came.
pub fn borrows_interface(driver: &str) -> bool {
    !["net_tap", "net_tun", "net_pcap"].contains(&driver)
}

impl Capabilities {
    pub fn sharing(&self) -> Sharing {
        match self.driver.as_str() {
            af_packet::DRIVER => Sharing::Copied,
            AF_XDP_DRIVER => Sharing::Owned,
            _ if self.interface.is_some() => Sharing::Isolated,
            _ => Sharing::Owned,
        }
    }

    /// How many queues it has when `cores` cores could serve it.
    pub fn queues_for(&self, cores: usize) -> usize {
        let most = self.max_queues.min(cores).max(1);
        match self.driver.as_str() {
            // The kernel spreads packets over all of these, whether or not they are read.
            af_packet::DRIVER | AF_XDP_DRIVER => self.max_queues,
            _ if !self.has_rss => 1,
            "net_mlx4" | "net_vmxnet3" => 1 << most.ilog2(),
            _ => most,
        }
    }

    /// The best first. Each other needs less memory, and less of the driver.
    pub fn configs(&self, queues: usize, vlan: Option<u16>) -> Vec<PortConfig> {
        let host = self.interface.unwrap_or_default();
        let is_vf = self.driver.ends_with("_vf") || self.driver == "net_iavf";
        let config = |mtu: usize, ring| PortConfig {
            mtu: mtu.min(JUMBO_MTU),
            data_room: MIN_DATA_ROOM.max((mtu + FRAME_OVERHEAD).next_multiple_of(DATA_ROOM_UNIT)),
            setup: PortSetup {
                queues: queues as u16,
                mtu: mtu as u16,
                // ENA's device learns of the MTU in no other way.
                sets_mtu: self.interface.is_none() && mtu > STANDARD_MTU,
                // Starting a port gives the interface its modes, so they must be the interface's.
                // virtio's device otherwise drops every tagged frame.
                promiscuous: host.promiscuous || self.driver == "net_virtio",
                all_multicast: host.all_multicast,
                // A virtual function gets only the VLANs that it asks for.
                vlan: vlan.filter(|_| is_vf).unwrap_or(0),
                receive_ring: ring,
                send_ring: ring,
            },
        };
        let largest = self.max_mtu.min(JUMBO_MTU);
        match self.sharing() {
            // The driver reports a standard MTU and takes no other, but carries the interface's.
            Sharing::Copied => vec![PortConfig {
                mtu: host.mtu.min(JUMBO_MTU),
                data_room: af_packet::entry_size(host.mtu.min(JUMBO_MTU)),
                ..config(STANDARD_MTU.min(self.max_mtu), RING)
            }],
            // mlx5 gives the interface whatever MTU the port is configured with.
            Sharing::Isolated => vec![config(host.mtu, RING), config(host.mtu, SHORT_RING)],
            // The buffers of `net_af_xdp` must fit in a page.
            Sharing::Owned if largest > STANDARD_MTU && self.driver != AF_XDP_DRIVER => {
                vec![config(largest, RING), config(STANDARD_MTU, RING)]
            }
            Sharing::Owned => vec![config(STANDARD_MTU.min(largest), RING)],
        }
    }

    /// All that the rings, the threads' caches and the bursts in progress can hold at once.
    pub fn buffers(&self, setup: &PortSetup) -> usize {
        let [receive, send] = [setup.receive_ring, setup.send_ring].map(usize::from);
        let in_rings = match self.driver.as_str() {
            af_packet::DRIVER => 0,
            AF_XDP_DRIVER => AF_XDP_BUFFERS,
            name if ONE_RECEIVE_RING.iter().any(|it| name.contains(it)) => send + receive,
            _ => send + receive + receive,
        };
        // Two bursts are ours, and vector receive paths stage or refill up to four at a time.
        usize::from(setup.queues) * (in_rings + POOL_CACHE * 3 / 2 + 6 * BURST)
    }
}

/// The most threads, up to `cores`, for which every port has a send queue each.
pub fn threads_for(ports: &[&Capabilities], cores: usize) -> usize {
    let fits = |&threads: &usize| ports.iter().all(|it| it.queues_for(threads) >= threads);
    (1..=cores).rev().find(fits).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limits are those in each driver's `dev_infos_get`, read from DPDK's source.
    fn nic(driver: &str, max_queues: usize, max_mtu: usize) -> Capabilities {
        Capabilities {
            driver: driver.to_owned(),
            max_queues,
            max_mtu,
            has_rss: true,
            interface: None,
        }
    }

    fn beside_kernel(driver: &str, mtu: usize) -> Capabilities {
        let interface = InterfaceSettings {
            mtu,
            promiscuous: true,
            all_multicast: true,
        };
        Capabilities {
            interface: Some(interface),
            ..nic(driver, 1024, 65518)
        }
    }

    #[test]
    fn a_port_beside_the_kernel_is_isolated_and_keeps_the_interfaces_settings() {
        for driver in ["mlx5_pci", "mlx5_auxiliary", "net_mlx4", "net_xsc"] {
            for mtu in [1400, 1500, 9000, 9978] {
                let capabilities = beside_kernel(driver, mtu);
                assert_eq!(capabilities.sharing(), Sharing::Isolated);
                for config in capabilities.configs(4, Some(7)) {
                    let setup = config.setup;
                    assert_eq!((usize::from(setup.mtu), setup.sets_mtu), (mtu, false));
                    assert!(setup.promiscuous && setup.all_multicast && setup.vlan == 0);
                    assert!(config.data_room >= mtu + 22 && config.mtu == mtu.min(9000));
                }
            }
        }
    }

    #[test]
    fn an_owned_port_tries_jumbo_frames_in_under_26_mb_a_queue_and_then_standard_ones() {
        for capabilities in [
            nic("net_ice", 256, 9702),
            nic("net_bnxt", 128, 9574),
            nic("net_e1000_em", 2, 9216),
        ] {
            let [jumbo, standard] = capabilities.configs(1, None)[..] else {
                panic!("{capabilities:?}");
            };
            assert_eq!((jumbo.mtu, standard.mtu), (9000, 1500));
            assert!(jumbo.setup.sets_mtu && jumbo.data_room / 1024 * 1024 >= 9026);
            let buffers = capabilities.buffers(&jumbo.setup);
            assert!(buffers > 2048 + 384 && buffers * (jumbo.data_room + 320) < 26_000_000);
        }
        let vmxnet3 = nic("net_vmxnet3", 16, 9000);
        assert!(vmxnet3.buffers(&vmxnet3.configs(1, None)[0].setup) > 3072 + 384);
    }

    #[test]
    fn every_port_has_a_queue_for_each_thread_and_a_count_that_its_driver_takes() {
        let (ice, vmxnet3) = (nic("net_ice", 6, 9702), nic("net_vmxnet3", 16, 9000));
        assert_eq!(threads_for(&[&ice], 5), 5);
        assert_eq!(threads_for(&[&ice, &vmxnet3], 8), 4);
        assert_eq!(threads_for(&[&beside_kernel("net_mlx4", 1500)], 3), 2);
        let safe_mode = Capabilities {
            has_rss: false,
            ..ice
        };
        assert_eq!(threads_for(&[&safe_mode], 8), 1);
    }

    #[test]
    fn only_a_virtual_function_is_given_a_vlan_filter() {
        let filter = |driver| nic(driver, 4, 9000).configs(1, Some(7))[0].setup.vlan;
        assert_eq!(
            ["net_iavf", "net_ixgbe_vf", "net_ice"].map(filter),
            [7, 7, 0]
        );
    }
}
