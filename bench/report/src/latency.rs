//! What is known of one system's AllReduce at one size. Times are in µs.

use serde::Deserialize;

/// The percentiles of our own results, in percent.
pub(crate) const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

/// Below this share of the offered load, calls queued up for as long as the run lasted.
pub(crate) const SUSTAINED: f64 = 0.95;

#[derive(Clone, Debug, Default)]
pub(crate) struct Latency {
    pub label: String,
    /// Its place among the sources.
    pub source: usize,
    pub published: bool,
    pub bytes: u64,
    pub workers: Option<u64>,
    pub oversubscribed: bool,
    /// `None` for calls back to back: a closed loop.
    pub load: Option<Load>,

    /// Whether a call's time is the mean of its ranks' times, as in OSU, and not the longest.
    pub is_mean_of_ranks: bool,
    pub mean: f64,
    /// Percentages, rising, and their times.
    pub percentiles: Vec<(f64, f64)>,
    /// Times, rising, and the share of calls that took at most that.
    pub cdf: Vec<(f64, f64)>,
    pub calls: Option<u64>,
    /// The median of each repeat.
    pub repeats: Vec<f64>,
    /// The least and the largest of those, which a table may give alone.
    pub spread: Option<(f64, f64)>,
    pub breakdown: Option<Breakdown>,
    pub details: Details,

    /// Its tag in a histogram log, if it may be in one.
    pub tag: Option<String>,
    /// Whether such a log is all that is known of it.
    pub is_from_log: bool,
}

impl Latency {
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        let found = self.percentiles.iter().find(|(known, _)| *known == percent);
        found.map(|&(_, time)| time)
    }

    pub fn median(&self) -> Option<f64> {
        self.percentile(50.0)
    }

    pub fn is_overloaded(&self) -> bool {
        let is_short = |load: Load| {
            load.achieved
                .is_some_and(|it| it < SUSTAINED * load.offered)
        };
        self.load
            .is_some_and(|load| load.has_grown || is_short(load))
    }
}

/// The calls a second of an open loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    pub offered: f64,
    pub achieved: Option<f64>,
    /// Whether the run has seen its backlog grow, which shows a slight overload too.
    pub has_grown: bool,
}

/// Means, which add up to about the mean of a call.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) struct Breakdown {
    pub host: f64,
    pub network: f64,
    /// `None` if the switch gives no timestamps. `network` then includes it.
    pub switch: Option<f64>,
    pub straggler: f64,
}

impl Breakdown {
    pub fn parts(&self) -> [f64; 4] {
        let switch = self.switch.unwrap_or(0.0);
        [self.host, self.network, switch, self.straggler]
    }
}

/// What only the page's tables show.
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    pub algorithm: Option<String>,
    pub retransmits: Option<u64>,
    pub payload_bytes: Option<u64>,
    pub packets_per_call: Option<f64>,
    pub packets_in_flight: Option<u64>,
    pub switch_median: Option<f64>,
    pub clock_ns: Option<f64>,
    pub switch_clock_ns: Option<f64>,
    pub timestamps: Option<String>,
}
