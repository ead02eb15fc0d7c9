//! Settings of a NIC that work, but cost speed or invite loss, with the commands that fix them.

use super::{Cpus, Iommu, Nic};

/// Four ranks' widest windows, and two polls' worth of the xdp engine's replies.
const AMPLE_RING: u32 = 1024;
/// What a NIC with one queue is advised to take, if it has the CPUs.
const SOME_QUEUES: u32 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Advice {
    pub topic: &'static str,
    pub finding: String,
    /// For root's shell. It sets only what the driver has reported, so the driver takes it.
    pub command: Option<String>,
}

fn advise(topic: &'static str, finding: String, command: Option<String>) -> Option<Advice> {
    Some(Advice {
        topic,
        finding,
        command,
    })
}

impl Nic {
    /// In the order in which to follow it, for a process that may run on `allowed`. A virtual
    /// interface gets none.
    pub fn advice(&self, allowed: &Cpus) -> Vec<Advice> {
        if self.bus.is_none() {
            return Vec::new();
        }
        let channels = self.more_channels();
        // New channels bring new interrupts and a new RSS table.
        let placement = match channels {
            Some(_) => [None, None],
            None => [self.narrower_rss(), self.spread_interrupts()],
        };
        let settings = [channels, self.larger_rings(), self.hash_ports()];
        let rest = [
            self.receive_offloads(),
            self.no_coalescing(),
            self.own_node(allowed),
            self.passthrough(),
        ];
        let all = settings.into_iter().chain(placement).chain(rest);
        all.flatten().collect()
    }

    fn more_channels(&self) -> Option<Advice> {
        let (name, channels) = (&self.name, self.channels?);
        let usable = self.redirecting_cpus();
        if usable != self.online_cpus {
            let finding = format!(
                "the xdp engine can send only from CPUs {usable}, so its replies are lost if an \
                 interrupt moves to another"
            );
            return advise("channels", finding, Some(self.channel_for_each_cpu()?));
        }
        let is_halved = self
            .known_driver()
            .is_some_and(|it| it.needs_half_the_channels);
        let most = channels.max_combined / if is_halved { 2 } else { 1 };
        let count = most.min(self.best_cpus().len() as u32).min(SOME_QUEUES);
        if channels.combined != 1 || channels.rx != 0 || count < 2 {
            return None;
        }
        let finding = "it has one receive queue, so one core does all the adding".to_owned();
        let command = format!("ethtool -L {name} combined {count}");
        advise("channels", finding, Some(command))
    }

    fn larger_rings(&self) -> Option<Advice> {
        let rings = self.rings?;
        let sides = [
            ("rx", rings.rx, rings.max_rx),
            ("tx", rings.tx, rings.max_tx),
        ];
        let short = sides
            .iter()
            .filter(|(_, now, max)| *now < AMPLE_RING.min(*max));
        let sizes = short.map(|(side, _, max)| format!(" {side} {}", AMPLE_RING.min(*max)));
        let sizes = Some(String::from_iter(sizes)).filter(|it| !it.is_empty())?;
        let finding = format!(
            "its rings hold {} frames to receive and {} to send, which bounds the ranks' windows",
            rings.rx, rings.tx
        );
        let command = format!("ethtool -G {}{sizes}", self.name);
        advise("rings", finding, Some(command))
    }

    fn hash_ports(&self) -> Option<Advice> {
        if self.rss_hashes_udp_ports? || self.queues_in_use().len() < 2 {
            return None;
        }
        let finding = "RSS ignores UDP ports, so all the ranks of a host share a queue".to_owned();
        let command = format!("ethtool -N {} rx-flow-hash udp4 sdfn", self.name);
        advise("rss_hash", finding, Some(command))
    }

    fn narrower_rss(&self) -> Option<Advice> {
        let (queues, cpus) = (self.rss_queues.as_ref()?.len(), self.best_cpus());
        if queues <= cpus.len() || cpus.is_empty() {
            return None;
        }
        let finding = format!("RSS spreads over {queues} queues, but only CPUs {cpus} suit them");
        let command = format!("ethtool -X {} equal {}", self.name, cpus.len());
        advise("rss_table", finding, Some(command))
    }

    /// Each queue should interrupt a CPU of its own, near the NIC. Those that do are left alone.
    fn spread_interrupts(&self) -> Option<Advice> {
        let cpus = self.best_cpus();
        let mut interrupts = self.interrupts_in_use();
        if self.narrower_rss().is_some() {
            let all = self.bus.iter().flat_map(|bus| &bus.interrupts);
            interrupts = all.take(cpus.len()).collect();
        }
        let rounds = interrupts.len().div_ceil(cpus.len().max(1));
        let mut free_cpus = Vec::from_iter((0..rounds).flat_map(|_| cpus.iter()));
        interrupts.retain(|interrupt| {
            let is_near = interrupt.cpus.iter().all(|cpu| cpus.contains(cpu));
            let held = free_cpus
                .iter()
                .position(|&cpu| interrupt.cpus.contains(cpu));
            let kept = held
                .filter(|_| is_near)
                .map(|index| free_cpus.remove(index));
            kept.is_none()
        });
        let first = interrupts.first().filter(|_| !cpus.is_empty())?;
        let is_shared = first.cpus.iter().all(|cpu| cpus.contains(cpu));
        let finding = format!(
            "queue {} interrupts CPU {}, {}; irqbalance, if it runs, undoes this command",
            first.queue,
            first.cpus,
            match is_shared {
                true => "as another queue does".to_owned(),
                false => format!("but only CPUs {cpus} suit it"),
            }
        );
        let moves = interrupts.iter().zip(free_cpus);
        let moves =
            moves.map(|(it, cpu)| format!("echo {cpu} > /proc/irq/{}/smp_affinity_list", it.irq));
        advise(
            "interrupts",
            finding,
            Some(Vec::from_iter(moves).join(" && ")),
        )
    }

    fn receive_offloads(&self) -> Option<Advice> {
        let mut off = vec!["rx-checksum", "rx-gro"];
        off.retain(|name| self.offloads.get(*name) == Some(&false));
        if off.is_empty() {
            return None;
        }
        let finding = format!(
            "without {}, the udp engine and transport do more for each packet",
            off.join(" and ")
        );
        let command = format!("ethtool -K {} {} on", self.name, off.join(" on "));
        advise("offloads", finding, Some(command))
    }

    fn no_coalescing(&self) -> Option<Advice> {
        let now = self
            .coalescing
            .filter(|it| it.adaptive_rx || it.rx_usecs > 0)?;
        let (state, adaptive) = match now.adaptive_rx {
            true => ("adaptive-rx on".to_owned(), " adaptive-rx off"),
            false => (format!("rx-usecs {}", now.rx_usecs), ""),
        };
        let finding = format!(
            "it holds interrupts back ({state}), which spares the CPU but delays every small call"
        );
        let command = format!("ethtool -C {}{adaptive} rx-usecs 0", self.name);
        advise("coalescing", finding, Some(command))
    }

    fn own_node(&self, allowed: &Cpus) -> Option<Advice> {
        let bus = self.bus.as_ref()?;
        let local = bus.local_cpus.as_ref().filter(|cpus| !cpus.is_empty())?;
        if allowed.iter().all(|cpu| local.contains(cpu)) {
            return None;
        }
        let finding = format!(
            "it is on NUMA node {}, and this process may run on CPUs {allowed}; start the switch \
             under `taskset -c {local}`",
            bus.numa_node?
        );
        advise("numa", finding, None)
    }

    fn passthrough(&self) -> Option<Advice> {
        let iommu = self.bus.as_ref()?.iommu;
        iommu.filter(|mode| matches!(mode, Iommu::Lazy | Iommu::Strict))?;
        let finding = "the IOMMU translates its addresses, which costs a mapping for each frame \
                       that xdp or udp sends; boot with `iommu=pt` if you trust the host's devices";
        advise("iommu", finding.to_owned(), None)
    }

    /// Those from which it can send, and of these the ones on its own node, if there are any.
    fn best_cpus(&self) -> Cpus {
        let usable = self.redirecting_cpus();
        let local = self.bus.as_ref().and_then(|bus| bus.local_cpus.as_ref());
        let is_local = |cpu: &u32| local.is_some_and(|local| local.contains(*cpu));
        let near = Cpus::from_iter(usable.iter().filter(is_local));
        if near.is_empty() { usable } else { near }
    }
}
