//! What each job and stream got.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::small::VECTOR_BYTES;
use crate::machine::Machine;

/// Of the JSON. Adding a field does not change it.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// It serialises as one object and displays as a table.
#[derive(Debug, Serialize)]
pub struct Report {
    pub(crate) format_version: u32,
    pub(crate) machine: Machine,
    pub(crate) workers: usize,
    pub(crate) seconds: f64,
    pub(crate) jobs: Vec<JobRow>,
    pub(crate) streams: Vec<StreamRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) small: Option<SmallRow>,
    pub(crate) dropped: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) round_trip_us: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct JobRow {
    /// Of one rank's payload.
    pub gbit_per_s: f64,
    /// Over all ranks.
    pub packets: u64,
    pub retransmits: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct StreamRow {
    pub congestion_control: String,
    pub gbit_per_s: f64,
}

#[derive(Debug, Serialize)]
pub(crate) struct SmallRow {
    bytes: usize,
    alone_calls: usize,
    alone_p50_us: f64,
    beside_calls: usize,
    beside_p50_us: f64,
    added_us: f64,
}

impl SmallRow {
    /// From the calls' times, in rising order.
    pub fn new(alone: &[Duration], beside: &[Duration]) -> SmallRow {
        let [alone_ns, beside_ns] = [alone, beside].map(|all| all[all.len() / 2].as_nanos() as f64);
        SmallRow {
            bytes: VECTOR_BYTES,
            alone_calls: alone.len(),
            alone_p50_us: alone_ns / 1e3,
            beside_calls: beside.len(),
            beside_p50_us: beside_ns / 1e3,
            added_us: (beside_ns - alone_ns) / 1e3,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mbit = |gbit_per_s: f64| format!("{:.1}", 1e3 * gbit_per_s);
        let mut lines = vec![["flow", "Mbit/s", "all ranks", "sent again"].map(String::from)];
        lines.extend(self.jobs.iter().zip(1..).map(|(job, number)| {
            let again = 100.0 * job.retransmits as f64 / job.packets.max(1) as f64;
            [
                format!("job {number}"),
                mbit(job.gbit_per_s),
                mbit(job.gbit_per_s * self.workers as f64),
                format!("{again:.2}%"),
            ]
        }));
        lines.extend(self.streams.iter().map(|stream| {
            let name = format!("tcp {}", stream.congestion_control);
            [name, mbit(stream.gbit_per_s), "-".into(), "-".into()]
        }));
        wiresum_bench_common::write_table(f, &lines, 1)?;
        let (seconds, dropped) = (self.seconds, self.dropped);
        write!(
            f,
            "Payload over {seconds:.1} s. The queues dropped {dropped} packets."
        )?;
        if let Some(time) = self.round_trip_us {
            write!(f, " The median round trip took {:.2} ms.", time / 1e3)?;
        }
        if let Some(small) = &self.small {
            write!(
                f,
                "\nThe median {}-byte call took {:.3} ms alone, and {:.3} ms beside these flows: {:+.3} ms.",
                small.bytes,
                small.alone_p50_us / 1e3,
                small.beside_p50_us / 1e3,
                small.added_us / 1e3
            )?;
        }
        writeln!(f, "\n{}", self.machine)
    }
}
