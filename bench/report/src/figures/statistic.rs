//! What a plot shows of a result: its median with a confidence interval, or else its mean.

use std::collections::BTreeSet;

use super::builder::grouped;
use crate::confidence::LEVEL;
use crate::latency::Latency;
use crate::plot::{Dimension, Line, Mark, Plot, Point, Scale};

/// A function of the time of a call.
pub(super) struct Quantity {
    /// The axis's name where all points are medians, where all are means, and where they are mixed.
    names: [&'static str; 3],
    /// From bytes and µs.
    value: fn(f64, f64) -> f64,
}

pub(super) const ANY_TIME: &str = "Time of a call, µs";

pub(super) const TIME: Quantity = Quantity {
    names: [
        "Median time of a call, µs",
        "Mean time of a call, µs",
        ANY_TIME,
    ],
    value: |_, time| time,
};

pub(super) const RATE: Quantity = Quantity {
    names: [
        "Rank's payload over median time, Gbit/s",
        "Rank's payload over mean time, Gbit/s",
        "Rank's payload over time, Gbit/s",
    ],
    value: |bytes, time| bytes * 8e-3 / time,
};

/// The times at the ends of a result's error bar.
fn bar(latency: &Latency) -> Option<[f64; 2]> {
    let spread = latency.median().and(latency.spread);
    let spread = spread
        .filter(|(least, most)| least < most)
        .map(<[f64; 2]>::from);
    latency.interval().map(|it| [it.low, it.high]).or(spread)
}

impl Quantity {
    /// A few stalled calls can double a mean, and so turn a comparison round.
    pub(super) fn point(&self, x: f64, latency: &Latency) -> Point {
        let value = |time| (self.value)(latency.bytes as f64, time);
        Point {
            x,
            y: value(latency.median().unwrap_or(latency.mean)),
            bar: bar(latency).map(|ends| ends.map(value)),
            mark: latency.median().map_or(Mark::Hollow, |_| Mark::Filled),
        }
    }

    /// A plot of the points of `latencies`, which says what they are.
    pub(super) fn plot(
        &self,
        title: String,
        x: Dimension,
        lines: Vec<Line>,
        latencies: &[&Latency],
    ) -> Plot {
        let [medians, means, mixed] = self.names;
        let name = match latencies.iter().filter(|it| it.median().is_some()).count() {
            0 => means,
            count if count == latencies.len() => medians,
            _ => mixed,
        };
        let mut plot = Plot::of_lines(title, x, (name, Scale::Log), lines);
        if name == mixed {
            let note = "Filled marks are medians. Hollow ones are means, where no median is known.";
            plot.notes.push(note.into());
        }
        plot.notes.extend(bars_notes(latencies));
        plot.notes.extend(ranks_note(latencies));
        plot
    }
}

/// Says what the error bars are, and claims no more confidence than the repeats give.
pub(super) fn bars_notes(latencies: &[&Latency]) -> Vec<String> {
    let barred = latencies.iter().filter(|it| bar(it).is_some());
    let kinds = grouped(barred.copied(), |it| {
        it.interval().map(|it| it.coverage >= LEVEL)
    });
    let note = |(is_enough, latencies): (&Option<bool>, &Vec<&Latency>)| {
        let repeats = range(latencies.iter().map(|it| it.repeats.len() as f64));
        let coverage = latencies
            .iter()
            .filter_map(|it| Some(it.interval()?.percent()));
        let intervals = "confidence intervals of the median";
        let what = match is_enough {
            Some(true) => format!("{}% {intervals}, from {repeats} repeats", LEVEL * 100.0),
            Some(false) => format!(
                "{}% {intervals}, from only {repeats} repeats",
                range(coverage)
            ),
            None => "the range of the repeats' medians".into(),
        };
        // The first kind is the rule, and the others name their lines.
        if kinds.keys().next_back() == Some(is_enough) {
            return format!("Bars: {what}.");
        }
        let labels = BTreeSet::from_iter(latencies.iter().map(|it| it.label.as_str()));
        format!("But {what}, for {}.", Vec::from_iter(labels).join("; "))
    };
    kinds.iter().rev().map(note).collect()
}

fn range(values: impl Iterator<Item = f64> + Clone) -> String {
    match (
        values.clone().fold(f64::INFINITY, f64::min),
        values.fold(0.0, f64::max),
    ) {
        (least, most) if least == most => least.to_string(),
        (least, most) => format!("{least} to {most}"),
    }
}

/// Averaging over ranks shortens a tail, so OSU's percentiles are not like ours.
pub(super) fn ranks_note(latencies: &[&Latency]) -> Option<String> {
    let is_osu = |it: &&Latency| it.is_mean_of_ranks && !it.percentiles.is_empty();
    let note =
        "OSU's percentiles are of a call's mean over ranks; wiresum's are of its slowest rank.";
    latencies.iter().any(is_osu).then(|| note.into())
}
