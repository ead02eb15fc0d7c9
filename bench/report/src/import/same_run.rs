//! A run's JSON or CSV and its histogram log hold the same results, which are drawn once.

use std::collections::HashMap;

use crate::latency::Latency;

/// Two runs of one set-up do not agree in every repeat's median and in p99, to the nanosecond.
fn fingerprint(latency: &Latency) -> Option<(String, bool, Vec<u64>)> {
    let times = latency.repeats.iter().copied();
    let times = times.chain([latency.percentile(99.0)?]);
    let nanoseconds = times.map(|time| (time * 1e3).round() as u64).collect();
    Some((latency.tag.clone()?, latency.load.is_some(), nanoseconds))
}

/// Keeps the result that is not from the log, since it says more, with the log's distribution.
pub(super) fn merge(latencies: &mut Vec<Latency>) {
    let mut logged = HashMap::new();
    for latency in latencies.iter().filter(|it| it.is_from_log) {
        logged.extend(fingerprint(latency).map(|key| (key, (latency.cdf.clone(), false))));
    }
    for latency in latencies.iter_mut().filter(|it| !it.is_from_log) {
        if let Some((cdf, is_merged)) = fingerprint(latency).and_then(|key| logged.get_mut(&key)) {
            (latency.cdf, *is_merged) = (cdf.clone(), true);
        }
    }
    latencies.retain(|it| !it.is_from_log || fingerprint(it).is_none_or(|key| !logged[&key].1));
}
