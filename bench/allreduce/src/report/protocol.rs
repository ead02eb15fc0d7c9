//! The fields of a result that only our own calls have.

use std::time::Duration;

use serde::Serialize;

use crate::breakdown::{Breakdown, Parts};
use crate::series::{Details, histogram};

#[derive(Debug, Serialize)]
pub(crate) struct ProtocolFields {
    pub(crate) retransmits: u64,
    payload_bytes: u16,
    packets_per_call: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    packets_in_flight: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) achieved_calls_per_second: Option<f64>,
    /// In at least half of the repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) overloaded: Option<bool>,
    #[serde(flatten)]
    pub(crate) breakdown: Option<BreakdownFields>,
}

#[derive(Debug, Serialize)]
pub(crate) struct BreakdownFields {
    pub(crate) breakdown_us: Means,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) switch_p50_us: Option<f64>,
    pub(crate) clock_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) switch_clock_ns: Option<u64>,
    pub(crate) timestamps: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct Means {
    pub(crate) host: f64,
    pub(crate) network: f64,
    /// Where a switch does not tell it, it is part of `network`.
    pub(crate) switch: Option<f64>,
    pub(crate) straggler: f64,
}

impl ProtocolFields {
    /// `repeats` had `calls` in all.
    pub(crate) fn new(repeats: &[&Details], calls: u64) -> Option<ProtocolFields> {
        let sum = |count: fn(&Details) -> u64| repeats.iter().map(|it| count(it)).sum::<u64>();
        let span: Option<Duration> = repeats.iter().map(|it| it.span).sum();
        let overloaded: Option<usize> = repeats
            .iter()
            .map(|it| it.is_overloaded.map(usize::from))
            .sum();
        let breakdowns = Vec::from_iter(repeats.iter().filter_map(|it| it.breakdown.as_ref()));
        Some(ProtocolFields {
            retransmits: sum(|it| it.retransmits),
            payload_bytes: repeats.iter().map(|it| it.payload_bytes).min()?,
            packets_per_call: sum(|it| it.packets) as f64 / calls as f64,
            packets_in_flight: repeats.iter().filter_map(|it| it.packets_in_flight).min(),
            achieved_calls_per_second: span.map(|span| calls as f64 / span.as_secs_f64()),
            overloaded: overloaded.map(|count| 2 * count >= repeats.len()),
            breakdown: BreakdownFields::new(&breakdowns),
        })
    }
}

impl BreakdownFields {
    fn new(repeats: &[&Breakdown]) -> Option<BreakdownFields> {
        let (last, mut sums) = (repeats.iter().rfind(|it| it.calls > 0)?, Parts::default());
        repeats.iter().for_each(|it| sums += it.sums);
        let calls: u64 = repeats.iter().map(|it| it.calls).sum();
        let mean = |sum: u64| (sum as f64 / calls as f64).round() / 1e3;
        let in_switch = histogram(repeats.iter().map(|it| &it.switch_times));
        let if_told = |time: f64| last.switch_clock_ns.map(|_| time);
        Some(BreakdownFields {
            breakdown_us: Means {
                host: mean(sums.host),
                network: mean(sums.network),
                switch: if_told(mean(sums.switch)),
                straggler: mean(sums.straggler),
            },
            switch_p50_us: if_told(in_switch.value_at_quantile(0.5) as f64 / 1e3),
            clock_ns: last.clock_ns,
            switch_clock_ns: last.switch_clock_ns,
            timestamps: last.timestamps.clone(),
        })
    }
}
