//! Where the time of a call goes, as a stacked bar for each result.

use wiresum_bench_common::format_bytes;

use super::builder::{Builder, Piece, grouped};
use super::{MOST_PLOTS, and_workers, load_name};
use crate::latency::Latency;
use crate::plot::{Bar, MOST_LINES, Plot};

/// The axis is linear, so a size joins a plot only if no bar is then this many times another.
const SPAN: f64 = 8.0;

impl Builder<'_> {
    /// The bars of one size stay together. Open loops have plots of their own.
    pub(super) fn breakdowns(&self) -> Vec<Plot> {
        // An overloaded call's time is its queue's, beside which no other bar could be seen.
        let is_drawn = |it: &&Latency| it.breakdown.is_some() && !it.is_overloaded();
        let all = self.results.latencies.iter().filter(is_drawn);
        let mut plots = Vec::new();
        for (is_open, latencies) in grouped(all, |it| it.load.is_some()) {
            let title = match is_open {
                false => "Where the time of an AllReduce goes",
                true => "Where the time of an AllReduce goes, open loop",
            };
            let mut groups: Vec<Vec<Bar>> = Vec::new();
            for latencies in grouped(latencies, |it| it.bytes).into_values() {
                let bars = self.bars(latencies);
                match groups.last_mut() {
                    Some(group) if fit_together(group, &bars) => group.extend(bars),
                    _ => groups.push(bars),
                }
            }
            let groups = groups.into_iter().take(MOST_PLOTS + 1);
            plots.extend(groups.map(|bars| plot(title, bars)));
        }
        plots
    }

    fn bars(&self, mut latencies: Vec<&Latency>) -> Vec<Bar> {
        latencies.sort_by_key(|it| (it.workers, it.load.map(|load| load.offered as u64)));
        let piece = |it: &&Latency| {
            let (size, workers) = (format_bytes(it.bytes), and_workers(it.workers));
            let remark = if it.oversubscribed {
                " (oversubscribed)"
            } else {
                ""
            };
            let load = it.load.map(|load| format!(", {}", load_name(load)));
            let label = format!(
                "{size}{workers}{remark}{}: {}",
                load.unwrap_or_default(),
                it.label
            );
            Piece::new(label, it.source, 0.0, Vec::new())
        };
        let mut pieces = Vec::from_iter(latencies.iter().map(piece));
        self.tell_apart(&mut pieces);
        let bar = |(Piece { label, .. }, latency): (_, &Latency)| {
            Some(Bar {
                label,
                breakdown: latency.breakdown?,
                timestamps: latency.details.timestamps.clone(),
            })
        };
        pieces.into_iter().zip(latencies).filter_map(bar).collect()
    }
}

fn fit_together(some: &[Bar], others: &[Bar]) -> bool {
    let lengths = some.iter().chain(others).map(Bar::length);
    some.len() + others.len() <= MOST_LINES
        && lengths.clone().fold(0.0, f64::max) <= SPAN * lengths.fold(f64::INFINITY, f64::min)
}

fn plot(title: &str, bars: Vec<Bar>) -> Plot {
    let mut notes = vec![
        "Parts are means. Straggler is the wait for the last rank. Waiting in a receive ring counts as network.",
    ];
    if bars.iter().any(|it| it.breakdown.switch.is_none()) {
        notes.push("Hatched: the switch gives no timestamps, so the network's time includes it, and straggler includes the ranks' uneven network times.");
    }
    if bars
        .iter()
        .flat_map(|it| it.breakdown.parts())
        .any(|part| part < 0.0)
    {
        notes.push("A part that was measured below zero is drawn as zero.");
    }
    if bars.iter().any(|it| it.timestamps != bars[0].timestamps) {
        notes.push("The bars' timestamps differ, and with them where the host ends and the network begins.");
    }
    let mut plot = Plot::of_bars(title.into(), bars);
    plot.notes.extend(notes.into_iter().map(String::from));
    plot
}
