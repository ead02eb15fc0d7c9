//! What a NIC's buffers and rings hold. wiresum's XDP programs declare that they take frames of
//! several buffers, but read wiresum's own packets from the first buffer alone.

use super::driver::{Driver, ROUNDED_CHUNK, RxBuffer, STANDARD_MTU, TWO_TAGS};
use super::{Nic, Virtio};

/// Descriptors of a send ring that its driver may keep back.
const SPARE_DESCRIPTORS: u32 = 32;

/// Whether to ask for zero-copy when binding a socket with 4 KiB chunks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ZeroCopy {
    /// `multi_buffer` says that the host's longest frames take several chunks.
    Try { multi_buffer: bool },
    /// With the reason.
    No(String),
}

impl Nic {
    /// The longest IP packet that lies in one buffer, with a VLAN tag. It is at most the MTU.
    pub fn single_buffer_mtu(&self) -> u32 {
        let longest = match self.known_driver() {
            Some(_) if self.virtio().is_some_and(|it| !it.mergeable_buffers) => STANDARD_MTU,
            Some(driver) => self.mtu_of(driver.buffer),
            // Such a driver attaches only where its whole MTU fits.
            None if self.chains_buffers() == Some(false) => self.mtu_of(RxBuffer::Page(TWO_TAGS)),
            None => STANDARD_MTU,
        };
        longest.min(self.mtu)
    }

    /// Under zero-copy the host's own frames arrive in the socket's chunks too, so all must fit.
    pub fn zero_copy(&self) -> ZeroCopy {
        let (name, mtu, driver) = (&self.name, self.mtu, self.known_driver());
        let offered = self.xdp.map(|xdp| xdp.zero_copy);
        if offered.or(driver.map(|it| it.has_zero_copy_in_6_1)) == Some(false) {
            return ZeroCopy::No(format!("{} has no zero-copy", self.driver_and_kernel()));
        }
        if self.virtio().is_some_and(|it| !it.access_platform) {
            return ZeroCopy::No(format!(
                "the hypervisor does not offer VIRTIO_F_ACCESS_PLATFORM on {name}, which zero-copy \
                 needs; in QEMU, give the device `disable-legacy=on,iommu_platform=on`"
            ));
        }
        let most = driver.map_or(ROUNDED_CHUNK - TWO_TAGS, |it| it.chunk_mtu);
        let segments = self.xdp.map_or(1, |xdp| xdp.zero_copy_segments);
        if mtu <= most || mtu + TWO_TAGS <= segments.saturating_mul(ROUNDED_CHUNK) {
            let multi_buffer = mtu > most;
            return ZeroCopy::Try { multi_buffer };
        }
        ZeroCopy::No(format!(
            "with zero-copy {} would drop the host's longest frames, as the MTU is {mtu}; {} allows it",
            self.driver_and_kernel(),
            self.set_mtu(most),
        ))
    }

    /// The descriptors of each receive queue.
    pub fn receive_ring(&self) -> Option<u32> {
        self.rings.map(|rings| rings.rx)
    }

    /// How many redirected frames fit a send ring that nothing drains meanwhile.
    pub fn xdp_send_frames(&self) -> Option<u32> {
        let ring = self.rings?.tx;
        let usable = ring - SPARE_DESCRIPTORS.min(ring / 2);
        Some(usable / self.known_driver().map_or(1, |it| it.descriptors_per_frame))
    }

    /// The frames that fit both of a queue's rings. A veth tells neither, and has the smallest.
    pub fn ring_frames(&self) -> u32 {
        const VETH_RING: u32 = 256;
        let both = self.receive_ring().zip(self.xdp_send_frames());
        both.map_or(VETH_RING, |(receive, send)| receive.min(send))
    }

    /// How many queues a rank can choose among by its source port: the first so many.
    pub fn steerable_queues(&self) -> u32 {
        let numbered = (0..).zip(self.queues_in_use());
        let queues = numbered.take_while(|(index, queue)| index == queue).count();
        match self.rss_hashes_udp_ports {
            Some(false) => 1,
            _ => queues.max(1) as u32,
        }
    }

    pub(super) fn chains_buffers(&self) -> Option<bool> {
        let told = self.xdp.filter(|xdp| xdp.native);
        let listed = |driver: Driver| self.kernel_has(driver.multi_buffer_since);
        match self.known_driver().map(listed) {
            // mlx5 has not always announced it; virtio_net has it only with mergeable buffers.
            Some(true) if !self.is_driven_by("virtio_net") => Some(true),
            listed => told.map(|xdp| xdp.multi_buffer).or(listed),
        }
    }

    /// A kernel before the table's oldest is taken for that one.
    pub(super) fn kernel_has(&self, since: Option<[u32; 2]>) -> bool {
        since.is_some_and(|since| since <= [6, 1] || self.kernel_is_at_least(since))
    }

    pub(super) fn virtio(&self) -> Option<Virtio> {
        self.bus.as_ref()?.virtio
    }

    pub(super) fn driver_and_kernel(&self) -> String {
        match (&self.driver, self.kernel.split(['-', '+']).next()) {
            (Some(driver), Some(version)) => format!("{driver} in Linux {version}"),
            _ => format!("the driver of {}", self.name),
        }
    }

    pub(super) fn set_mtu(&self, mtu: u32) -> String {
        format!("`ip link set {} mtu {mtu}`", self.name)
    }
}
