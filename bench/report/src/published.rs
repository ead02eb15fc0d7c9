//! Figures that others have published for switches that sum in hardware.

use crate::latency::Latency;
use crate::results::{Results, Source};

struct Publication {
    name: &'static str,
    description: &'static str,
    workers: Option<u64>,
    /// Each system's mean times, as bytes and µs.
    systems: &'static [(&'static str, &'static [(u64, f64)])],
}

#[rustfmt::skip]
const PUBLICATIONS: [Publication; 2] = [
    Publication {
        name: "mpitofino",
        description: "Published, on other hardware: mean times of osu_allreduce through a Tofino, \
            and of tuned Open MPI on the same hosts. From evaluation/latency_osu.py in \
            github.com/erbth/mpitofino, which does not state the number of ranks. \
            mpitofino's client sends 16 KiB however small the call is, so its times below that \
            size are those of 64 packets each way, and overstate what a Tofino needs for one.",
        workers: None,
        systems: &[
            ("mpitofino on a Tofino, sending 16 KiB even for less", &[
                (4, 7.89), (32, 7.82), (256, 7.84), (1024, 7.95), (4096, 8.14), (16_384, 9.15),
                (65_536, 14.37), (262_144, 42.8), (1_048_576, 154.02),
            ]),
            ("mpitofino's Open MPI baseline", &[
                (4, 4.75), (32, 4.8), (256, 6.1), (1024, 6.69), (4096, 8.76), (16_384, 19.43),
                (65_536, 33.97), (262_144, 70.2), (1_048_576, 316.57),
            ]),
        ],
    },
    Publication {
        name: "SHARP",
        description: "Published, on other hardware: mean times on 128 InfiniBand hosts, with and \
            without summing in the switches. Graham et al., 2016, doi 10.1109/COMHPC.2016.006.",
        workers: Some(128),
        systems: &[
            ("SHARP, 128 hosts", &[(8, 2.83), (4096, 14.48)]),
            ("SHARP's baseline, 128 hosts", &[(8, 6.01), (4096, 46.93)]),
        ],
    },
];

impl Results {
    /// Adds the published figures, which every plot marks as other hardware.
    pub fn add_published(&mut self) {
        for publication in PUBLICATIONS {
            for (system, times) in publication.systems {
                let latency = |&(bytes, mean)| Latency {
                    label: format!("{system} (other hardware)"),
                    source: self.sources.len(),
                    published: true,
                    bytes,
                    workers: publication.workers,
                    mean,
                    ..Latency::default()
                };
                self.latencies.extend(times.iter().map(latency));
            }
            self.sources.push(Source {
                path: None,
                name: publication.name.into(),
                description: publication.description.into(),
                setup: Vec::new(),
            });
        }
    }
}
