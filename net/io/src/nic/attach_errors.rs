//! Why a driver refuses an XDP program. Its own answer is only an error number.

use super::driver::{RxBuffer, STANDARD_MTU};
use super::{Nic, Virtio};

/// ixgbe lets two CPUs share each of 64 send queues.
const IXGBE_MOST_CPUS: u32 = 128;

impl Nic {
    /// Why the driver will not attach a program, with the fix.
    pub fn foresee_refusal(&self) -> Option<String> {
        // First, because mlx5 announces no XDP at all while it merges packets.
        self.has_lro()
            .or_else(|| self.lacks_native_xdp())
            .or_else(|| self.exceeds_single_buffer())
            .or_else(|| self.lacks_channels())
            .or_else(|| self.driver_specific_refusal())
    }

    fn has_lro(&self) -> Option<String> {
        let fix = self.disable_lro()?;
        let is_cause = self.kernel_has(self.known_driver()?.xdp_since);
        is_cause.then(|| {
            let driver = self.driver_and_kernel();
            format!("{driver} refuses XDP while the NIC merges packets; run `{fix}`")
        })
    }

    pub(super) fn disable_lro(&self) -> Option<String> {
        let name = &self.name;
        let offloads = self.known_driver()?.refuses_offloads.iter();
        let on = offloads.filter(|it| self.has_offload(it));
        let settings: String = on.map(|offload| format!(" {offload} off")).collect();
        // Where the split can be set, it holds hardware GRO on.
        let first = match self.header_split == Some(true) && self.kernel_is_at_least([6, 17]) {
            true => format!("ethtool -G {name} tcp-data-split off && "),
            false => String::new(),
        };
        (!settings.is_empty()).then(|| format!("{first}ethtool -K {name}{settings}"))
    }

    pub(super) fn lacks_native_xdp(&self) -> Option<String> {
        let listed = self.known_driver().map(|it| self.kernel_has(it.xdp_since));
        (self.xdp.map(|xdp| xdp.native).or(listed) == Some(false)).then(|| {
            format!(
                "{} has no native XDP ({}); use another interface, or the udp engine and transport",
                self.name,
                self.driver_and_kernel()
            )
        })
    }

    pub(super) fn exceeds_single_buffer(&self) -> Option<String> {
        let (most, advised) = match self.known_driver() {
            Some(driver) => (self.mtu_of(driver.buffer), self.mtu_of(driver.buffer)),
            // No driver takes more than a page, and all take the standard.
            None => (self.mtu_of(RxBuffer::Page(14)), STANDARD_MTU),
        };
        (self.chains_buffers() == Some(false) && self.mtu > most).then(|| {
            format!(
                "the MTU of {}, {}, is too large for XDP with {}; run {}, or use the udp engine \
                 and transport",
                self.name,
                self.mtu,
                self.driver_and_kernel(),
                self.set_mtu(advised),
            )
        })
    }

    fn lacks_channels(&self) -> Option<String> {
        let (name, channels) = (&self.name, self.channels?);
        let (receive, send) = (channels.receive_queues(), channels.send_queues());
        let half = channels.max_combined.max(channels.max_tx) / 2;
        if !self.known_driver()?.needs_half_the_channels || (send <= half && send == receive) {
            return None;
        }
        let count = half.min(receive);
        let fix = match channels.combined {
            _ if half == 0 => "use a larger instance, or the udp engine and transport".to_owned(),
            0 => format!("run `ethtool -L {name} rx {count} tx {count}`"),
            _ => format!("run `ethtool -L {name} combined {count}`"),
        };
        Some(format!(
            "{name} has {receive} receive and {send} send queues, and for XDP {} needs as many of \
             each, and at most {half}; {fix}",
            self.driver_and_kernel()
        ))
    }

    /// The rules that one driver has alone.
    fn driver_specific_refusal(&self) -> Option<String> {
        let name = &self.name;
        let functions = self.bus.as_ref().map_or(0, |bus| bus.virtual_functions);
        let cpus = self.online_cpus.highest().map_or(0, |cpu| cpu + 1);
        let has_fixed_offloads =
            |it: Virtio| (it.guest_gso || it.guest_checksum) && !it.controls_offloads;
        // Merging and jumbo frames make bnxt report a split too, which it gives up by itself.
        let is_split_forced = self.header_split == Some(true)
            && !(self.has_offload("rx-lro") || self.has_offload("rx-gro-hw"))
            && self.mtu <= self.single_buffer_mtu();
        let reason = match self.known_driver()?.name {
            "mlx5_core" if !self.kernel_is_at_least([6, 4]) => return self.empty_first_buffer(),
            "gve" => return self.splits_headers(),
            "bnxt_en" if is_split_forced => {
                format!("with header split on; run `ethtool -G {name} tcp-data-split auto`")
            }
            "bnxt_en" if self.channels?.combined == 0 => format!(
                "unless its channels are combined; run `ethtool -L {name} rx 0 tx 0 combined {}`",
                self.receive_queues().min(self.channels?.max_combined)
            ),
            "ixgbe" if functions > 0 => format!(
                "while it has {functions} virtual functions; run `echo 0 > \
                 /sys/class/net/{name}/device/sriov_numvfs`"
            ),
            "ixgbe" if cpus > IXGBE_MOST_CPUS => {
                format!("with {cpus} CPUs; boot with `nr_cpus={IXGBE_MOST_CPUS}`")
            }
            "virtio_net" if self.virtio().is_some_and(has_fixed_offloads) => {
                "as it cannot turn its receive offloads off; in QEMU, give the device \
                 `ctrl_guest_offloads=on`"
                    .to_owned()
            }
            _ => return None,
        };
        Some(format!("{} refuses XDP {reason}", self.driver_and_kernel()))
    }
}
