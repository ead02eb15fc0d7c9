//! The table of drivers, read from the source of Linux 6.1 and 7.3. Where the two differ, a size is
//! the smaller. `docs/hardware.md` says which rows have been run.

use super::Nic;

/// The headroom for XDP and the `skb_shared_info` that share a page with a frame.
const PAGE_OVERHEAD: u32 = 256 + 320;
/// Ethernet's header and checksum, with one VLAN tag and with two.
const ONE_TAG: u32 = 22;
pub(super) const TWO_TAGS: u32 = 26;
pub(super) const STANDARD_MTU: u32 = 1500;
/// What a 4 KiB chunk holds after its headroom, and the same for hardware that counts in KiB.
const CHUNK: u32 = 3840;
pub(super) const ROUNDED_CHUNK: u32 = 3072;

#[derive(Clone, Copy)]
pub(super) struct Driver {
    /// As `ethtool -i` gives it.
    pub name: &'static str,
    /// The first Linux in which it has native XDP, and the first in which it chains buffers for it.
    pub xdp_since: Option<[u32; 2]>,
    pub multi_buffer_since: Option<[u32; 2]>,
    pub buffer: RxBuffer,
    /// Without zero-copy in Linux 6.1, a driver has it only where the kernel announces it.
    pub has_zero_copy_in_6_1: bool,
    /// The largest MTU whose frames fit one 4 KiB chunk.
    pub chunk_mtu: u32,
    /// The send queue of a redirected frame is the number of the CPU, which must be a channel's.
    pub sends_by_cpu: bool,
    /// XDP takes a second send queue for each channel, out of the most that ethtool shows.
    pub needs_half_the_channels: bool,
    /// It does not attach while one of these offloads is on.
    pub refuses_offloads: &'static [&'static str],
    /// With the private flag `legacy-rx` a frame has no headroom, and so cannot be redirected.
    pub legacy_rx_lacks_headroom: bool,
    pub descriptors_per_frame: u32,
}

/// The first receive buffer of a frame. The number is what does not count towards the MTU.
#[derive(Clone, Copy)]
pub(super) enum RxBuffer {
    /// What a page has left.
    Page(u32),
    /// 3 KiB, or 2 KiB on larger pages or with `legacy-rx`.
    Intel(u32),
    /// Of a size that gives this MTU.
    ForMtu(u32),
}

const PLAIN: Driver = Driver {
    name: "",
    xdp_since: Some([6, 1]),
    multi_buffer_since: None,
    buffer: RxBuffer::Page(ONE_TAG),
    has_zero_copy_in_6_1: false,
    chunk_mtu: CHUNK - TWO_TAGS,
    sends_by_cpu: false,
    needs_half_the_channels: false,
    refuses_offloads: &[],
    legacy_rx_lacks_headroom: false,
    descriptors_per_frame: 1,
};

const INTEL: Driver = Driver {
    buffer: RxBuffer::Intel(TWO_TAGS),
    has_zero_copy_in_6_1: true,
    legacy_rx_lacks_headroom: true,
    ..PLAIN
};

const DRIVERS: [Driver; 13] = [
    Driver {
        name: "mlx5_core",
        multi_buffer_since: Some([6, 1]),
        has_zero_copy_in_6_1: true,
        // Linux 6.1 keeps room for the `skb_shared_info` of a frame that is passed on.
        chunk_mtu: 4096 - 320 - ONE_TAG,
        sends_by_cpu: true,
        refuses_offloads: &["rx-lro", "rx-gro-hw"],
        ..PLAIN
    },
    Driver {
        name: "ice",
        multi_buffer_since: Some([6, 3]),
        ..INTEL
    },
    Driver {
        name: "bnxt_en",
        multi_buffer_since: Some([6, 1]),
        ..PLAIN
    },
    Driver {
        name: "i40e",
        multi_buffer_since: Some([6, 4]),
        sends_by_cpu: true,
        ..INTEL
    },
    Driver {
        name: "ixgbe",
        buffer: RxBuffer::Intel(ONE_TAG),
        chunk_mtu: ROUNDED_CHUNK - ONE_TAG,
        refuses_offloads: &["rx-lro"],
        ..INTEL
    },
    Driver {
        name: "igb",
        has_zero_copy_in_6_1: false,
        chunk_mtu: ROUNDED_CHUNK - TWO_TAGS,
        ..INTEL
    },
    Driver {
        name: "igc",
        buffer: RxBuffer::ForMtu(STANDARD_MTU),
        chunk_mtu: STANDARD_MTU,
        legacy_rx_lacks_headroom: false,
        ..INTEL
    },
    Driver {
        name: "ena",
        needs_half_the_channels: true,
        ..PLAIN
    },
    Driver {
        name: "gve",
        xdp_since: Some([6, 4]),
        buffer: RxBuffer::ForMtu(2032),
        needs_half_the_channels: true,
        refuses_offloads: &["rx-lro", "rx-gro-hw"],
        descriptors_per_frame: 2,
        ..PLAIN
    },
    Driver {
        name: "virtio_net",
        multi_buffer_since: Some([6, 3]),
        // Its own header, of up to 24 bytes, lies in the buffer too, and no checksum does.
        buffer: RxBuffer::Page(24 + 18),
        ..PLAIN
    },
    Driver {
        name: "vmxnet3",
        xdp_since: Some([6, 6]),
        buffer: RxBuffer::ForMtu(3072 - ONE_TAG),
        ..PLAIN
    },
    Driver {
        name: "e1000e",
        xdp_since: None,
        ..PLAIN
    },
    Driver {
        name: "veth",
        multi_buffer_since: Some([6, 1]),
        buffer: RxBuffer::Page(18),
        ..PLAIN
    },
];

impl Nic {
    /// Whether the table has its driver. For any other, sizes are those that every driver takes.
    pub fn has_known_driver(&self) -> bool {
        self.known_driver().is_some()
    }

    /// Its row of the table.
    pub(super) fn known_driver(&self) -> Option<Driver> {
        DRIVERS.into_iter().find(|row| self.is_driven_by(row.name))
    }

    pub(super) fn is_driven_by(&self, name: &str) -> bool {
        self.driver.as_deref() == Some(name)
    }

    /// The largest MTU whose frames fit `buffer`.
    pub(super) fn mtu_of(&self, buffer: RxBuffer) -> u32 {
        let is_small = self.page_bytes > 4096 || self.has_private_flag("legacy-rx");
        match buffer {
            RxBuffer::Page(overhead) => self.page_bytes.saturating_sub(PAGE_OVERHEAD + overhead),
            RxBuffer::Intel(overhead) if is_small => 2048 - overhead,
            RxBuffer::Intel(overhead) => 3072 - overhead,
            RxBuffer::ForMtu(mtu) => mtu,
        }
    }
}
