//! The figures of one run.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use wiresum_dataplane::Engine;

use crate::generator::RoundStats;
use crate::pattern::{PAYLOAD, RANKS};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub engine: String,
    pub ports: &'static str,
    pub ranks: usize,
    pub payload_bytes: usize,
    pub window: u16,
    pub memory_gbit_per_s: f64,
    pub delivered_gbit_per_s: f64,
    pub forwarding_gbit_per_s: f64,
    pub memory_ns_per_packet: f64,
    /// Of all cores, with the generator's work and any spinning.
    pub delivered_cpu_ns_per_packet: f64,
    pub forwarding_cpu_ns_per_packet: f64,
    /// Near 1, the generator's core was the limit.
    pub delivered_generator_share: f64,
    pub forwarding_generator_share: f64,
    pub checked_packets: u64,
    pub retransmits: u64,
    pub idle_cpu_share: f64,
}

/// Several rounds against one target.
#[derive(Default)]
pub(crate) struct Rounds(pub(crate) Vec<RoundStats>);

impl Rounds {
    fn packets(&self) -> u64 {
        self.0.iter().map(|round| round.packets).sum()
    }

    fn time(&self, part: impl Fn(&RoundStats) -> Duration) -> Duration {
        self.0.iter().map(part).sum()
    }

    fn ns_per_packet(&self, part: impl Fn(&RoundStats) -> Duration) -> f64 {
        self.time(part).as_nanos() as f64 / self.packets() as f64
    }

    fn generator_share(&self) -> f64 {
        let waiting = self.time(|round| round.waiting);
        1.0 - waiting.div_duration_f64(self.time(|round| round.wall))
    }
}

fn gbit_per_s(ns_per_packet: f64) -> f64 {
    (8 * PAYLOAD) as f64 / ns_per_packet
}

impl Report {
    pub(crate) fn new(
        engine: Engine,
        ports: &'static str,
        memory_ns_per_packet: f64,
        [delivered, forwarded]: &[Rounds; 2],
        idle_cpu_share: f64,
    ) -> Report {
        let all = || delivered.0.iter().chain(&forwarded.0);
        Report {
            engine: engine.to_string(),
            ports,
            ranks: RANKS,
            payload_bytes: PAYLOAD,
            window: all().map(|round| round.window).min().unwrap_or(0),
            memory_gbit_per_s: gbit_per_s(memory_ns_per_packet),
            delivered_gbit_per_s: gbit_per_s(delivered.ns_per_packet(|round| round.wall)),
            forwarding_gbit_per_s: gbit_per_s(forwarded.ns_per_packet(|round| round.wall)),
            memory_ns_per_packet,
            delivered_cpu_ns_per_packet: delivered.ns_per_packet(|round| round.cpu),
            forwarding_cpu_ns_per_packet: forwarded.ns_per_packet(|round| round.cpu),
            delivered_generator_share: delivered.generator_share(),
            forwarding_generator_share: forwarded.generator_share(),
            checked_packets: delivered.packets(),
            retransmits: all().map(|round| round.retransmits).sum(),
            idle_cpu_share,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} engine on {}: {} ranks, each with {} packets of {} bytes in flight",
            self.engine, self.ports, self.ranks, self.window, self.payload_bytes
        )?;
        let row = |name: &str, rate: f64, ns: f64, share: Option<f64>| {
            let share = share.map(|share| format!("{:.0}%", 100.0 * share));
            [
                name.into(),
                format!("{rate:.1}"),
                format!("{ns:.0}"),
                share.unwrap_or_default(),
            ]
        };
        let lines = [
            ["", "Gbit/s", "CPU ns/packet", "generator busy"].map(String::from),
            row(
                "from memory",
                self.memory_gbit_per_s,
                self.memory_ns_per_packet,
                None,
            ),
            row(
                "delivered",
                self.delivered_gbit_per_s,
                self.delivered_cpu_ns_per_packet,
                Some(self.delivered_generator_share),
            ),
            row(
                "forwarding",
                self.forwarding_gbit_per_s,
                self.forwarding_cpu_ns_per_packet,
                Some(self.forwarding_generator_share),
            ),
        ];
        wiresum_bench_common::write_table(f, &lines, 1)?;
        writeln!(
            f,
            "delivered is {:.0}% of forwarding; {} results checked, {} packets sent again",
            100.0 * self.delivered_gbit_per_s / self.forwarding_gbit_per_s,
            self.checked_packets,
            self.retransmits
        )?;
        let idle = 100.0 * self.idle_cpu_share;
        writeln!(f, "with no job the engine uses {idle:.2}% of a core")
    }
}
