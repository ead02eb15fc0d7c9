//! The figures of one run.

use std::fmt;
use std::time::Duration;

use serde::Serialize;
use wiresum_dataplane::Engine;

use crate::generator::RoundStats;
use crate::pattern::{Element, PAYLOAD, RANKS};

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub engine: String,
    pub ports: &'static str,
    pub ranks: usize,
    pub payload_bytes: usize,
    pub window: u16,
    #[serde(rename = "type")]
    pub element: Element,
    /// Of the four rates from memory, which are their totals. The others are of one core.
    pub cores: usize,
    pub memory_gbit_per_s: f64,
    /// Of a job on each core, in switches that share nothing.
    pub unconnected_gbit_per_s: f64,
    /// Of a loop with only the checksums, additions and copies.
    pub bare_gbit_per_s: f64,
    pub memory_i32_gbit_per_s: f64,
    /// A worker's call on a long vector, fed from memory, and a copy of that vector.
    pub worker_gbit_per_s: f64,
    pub memcpy_gbit_per_s: f64,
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

/// The rates with no ports.
pub(crate) struct FromMemory {
    pub(crate) element: Element,
    pub(crate) cores: usize,
    /// In packets a second.
    pub(crate) job: f64,
    pub(crate) unconnected: f64,
    pub(crate) integers: f64,
    pub(crate) bare: f64,
    /// In bytes a second.
    pub(crate) worker: f64,
    pub(crate) memcpy: f64,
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
        memory: FromMemory,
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
            element: memory.element,
            cores: memory.cores,
            memory_gbit_per_s: gbit_per_s(1e9 / memory.job),
            unconnected_gbit_per_s: gbit_per_s(1e9 / memory.unconnected),
            bare_gbit_per_s: gbit_per_s(1e9 / memory.bare),
            memory_i32_gbit_per_s: gbit_per_s(1e9 / memory.integers),
            worker_gbit_per_s: 8e-9 * memory.worker,
            memcpy_gbit_per_s: 8e-9 * memory.memcpy,
            delivered_gbit_per_s: gbit_per_s(delivered.ns_per_packet(|round| round.wall)),
            forwarding_gbit_per_s: gbit_per_s(forwarded.ns_per_packet(|round| round.wall)),
            memory_ns_per_packet: 1e9 * memory.cores as f64 / memory.job,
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
            "{} engine on {}: {} ranks, each with {} packets of {} bytes of {} in flight",
            self.engine, self.ports, self.ranks, self.window, self.payload_bytes, self.element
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
        let fed = |name: &str, rate: f64| {
            row(
                name,
                rate,
                self.cores as f64 * (8 * PAYLOAD) as f64 / rate,
                None,
            )
        };
        let mut lines = vec![
            ["", "Gbit/s", "CPU ns/packet", "generator busy"].map(String::from),
            fed("from memory", self.memory_gbit_per_s),
            fed("bare loop", self.bare_gbit_per_s),
        ];
        if self.cores > 1 {
            lines[1][0] = format!("from memory, on {} cores", self.cores);
            lines.push(fed("unconnected jobs", self.unconnected_gbit_per_s));
        }
        if self.element != Element::I32 {
            lines.push(fed("i32 from memory", self.memory_i32_gbit_per_s));
        }
        lines.extend([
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
        ]);
        wiresum_bench_common::write_table(f, &lines, 1)?;
        writeln!(
            f,
            "delivered is {:.0}% of forwarding; {} results checked, {} packets sent again",
            100.0 * self.delivered_gbit_per_s / self.forwarding_gbit_per_s,
            self.checked_packets,
            self.retransmits
        )?;
        writeln!(
            f,
            "fed from memory, a worker moves {:.1} Gbit/s, where memcpy copies {:.1}",
            self.worker_gbit_per_s, self.memcpy_gbit_per_s
        )?;
        let idle = 100.0 * self.idle_cpu_share;
        writeln!(f, "with no job the engine uses {idle:.2}% of a core")
    }
}
