//! Settings with which a driver takes an XDP program, and then fails silently.

use super::driver::STANDARD_MTU;
use super::{Cpus, Nic};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XdpUse {
    /// The program answers by redirecting frames to an interface.
    Redirect,
    /// The program hands frames to AF_XDP sockets.
    Socket,
}

impl Nic {
    /// Refuses what would attach, and then lose frames or harm the host. The error has the fix.
    pub fn check(&self, usage: XdpUse) -> Result<(), String> {
        let redirecting = || match usage {
            XdpUse::Redirect => self
                .lacks_headroom()
                .or_else(|| Nic::check_together(&[self]).err()),
            XdpUse::Socket => None,
        };
        let fault = self.empty_first_buffer().or_else(|| self.splits_headers());
        let fault = fault.or_else(|| self.skips_program());
        let fault = fault.or_else(|| self.mishandles_long_frames());
        fault.or_else(redirecting).map_or(Ok(()), Err)
    }

    /// For NICs of one `xdp` switch: a sum leaves on all from the CPU that its last part came to.
    pub fn check_together(nics: &[&Nic]) -> Result<(), String> {
        let fault = nics.iter().find_map(|sender| {
            let usable = Some(sender.redirecting_cpus()).filter(|it| *it != sender.online_cpus)?;
            nics.iter()
                .find_map(|receiver| sender.lacks_send_queue_for(receiver, &usable))
        });
        fault.map_or(Ok(()), Err)
    }

    /// The CPUs from which a redirected frame can be sent.
    pub fn redirecting_cpus(&self) -> Cpus {
        let by_cpu = self.known_driver().is_some_and(|it| it.sends_by_cpu);
        let channels = self.channels.filter(|_| by_cpu);
        let bound = channels.map_or(u32::MAX, |it| it.combined);
        self.online_cpus.iter().filter(|&cpu| cpu < bound).collect()
    }

    /// The command for that, if the NIC has enough. It leaves RSS as wide as it is.
    pub(super) fn channel_for_each_cpu(&self) -> Option<String> {
        let (name, all) = (&self.name, self.online_cpus.highest()? + 1);
        let queues = self.queues_in_use().len();
        (all <= self.channels?.max_combined).then(|| {
            format!("ethtool -L {name} combined {all} && ethtool -X {name} equal {queues}")
        })
    }

    /// For frames that `receiver` brings, where only the `usable` CPUs have a send queue.
    fn lacks_send_queue_for(&self, receiver: &Nic, usable: &Cpus) -> Option<String> {
        let (name, channels, source) = (&self.name, self.channels?, &receiver.name);
        let fault = |cause: String, fix: String| {
            Some(format!(
                "{} drops what XDP sends from any CPU but {usable}, as {name} has {} channels, and \
                 {cause}; {fix}",
                self.driver_and_kernel(),
                channels.combined,
            ))
        };
        let widen = self.channel_for_each_cpu().map(|it| format!("run `{it}`"));
        if receiver.bus.as_ref().is_some_and(|bus| bus.threaded_napi) {
            let stop = format!("run `echo 0 > /sys/class/net/{source}/threaded`");
            let cause = format!("the NAPI threads of {source} run on any CPU");
            return fault(cause, widen.unwrap_or(stop));
        }
        let mut misplaced = receiver.interrupts_in_use();
        if misplaced.is_empty() {
            return fault(
                format!("the CPUs of the interrupts of {source} cannot be read"),
                widen?,
            );
        }
        misplaced.retain(|it| it.cpus.iter().any(|cpu| !usable.contains(cpu)));
        let first = misplaced.first()?;
        let irqs = Vec::from_iter(misplaced.iter().map(|it| it.irq.to_string())).join(" ");
        let pin = format!(
            "stop irqbalance, and run `for irq in {irqs}; do echo {usable} > \
             /proc/irq/$irq/smp_affinity_list; done`"
        );
        let cause = format!(
            "on {source} queue {} interrupts CPU {}",
            first.queue, first.cpus
        );
        fault(cause, widen.unwrap_or(pin))
    }

    fn lacks_headroom(&self) -> Option<String> {
        let is_prone = self.known_driver()?.legacy_rx_lacks_headroom;
        (is_prone && self.has_private_flag("legacy-rx")).then(|| {
            format!(
                "legacy-rx is on, which leaves {0} no headroom to redirect a frame; run \
                 `ethtool --set-priv-flags {0} legacy-rx off`",
                self.name
            )
        })
    }

    /// Past one page, mlx5's striding queue puts all of every frame in the later buffers.
    pub(super) fn empty_first_buffer(&self) -> Option<String> {
        let (name, most) = (&self.name, self.mtu_of(self.known_driver()?.buffer));
        (self.has_private_flag("rx_striding_rq") && self.mtu > most).then(|| {
            // It keeps the striding queue for as long as it merges packets.
            let first = self.disable_lro().map_or(String::new(), |it| it + " && ");
            format!(
                "the MTU of {name} is {}, and above {most} its striding receive queue hides frames \
                 from XDP; run `{first}ethtool --set-priv-flags {name} rx_striding_rq off`",
                self.mtu
            )
        })
    }

    pub(super) fn splits_headers(&self) -> Option<String> {
        // These two report a split that is only a part of merging packets.
        let is_own = !self.is_driven_by("bnxt_en") && !self.is_driven_by("mlx5_core");
        (is_own && self.header_split == Some(true)).then(|| {
            format!(
                "{0} splits headers from payloads, and XDP needs them in one buffer; run \
                 `ethtool -G {0} tcp-data-split off`",
                self.name
            )
        })
    }

    /// virtio's "big packets" never meet the program.
    fn skips_program(&self) -> Option<String> {
        let virtio = self.virtio()?;
        let is_big = virtio.guest_gso || (virtio.sets_mtu && self.mtu > STANDARD_MTU);
        (is_big && !virtio.mergeable_buffers).then(|| {
            format!(
                "{} has no mergeable receive buffers, so its frames bypass XDP; in QEMU, give the \
                 device `mrg_rxbuf=on`",
                self.name
            )
        })
    }

    /// These attach at an MTU whose frames overflow their buffer. virtio_net then drops such a
    /// frame, and vmxnet3 takes its page for an `sk_buff`.
    fn mishandles_long_frames(&self) -> Option<String> {
        let is_prone = self.is_driven_by("vmxnet3") || self.is_driven_by("virtio_net");
        let applies = is_prone && self.lacks_native_xdp().is_none();
        self.exceeds_single_buffer().filter(|_| applies)
    }
}
