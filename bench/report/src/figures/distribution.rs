//! How the times of calls are spread: their percentiles, and their whole CDF.

use std::cmp::Reverse;

use super::builder::{Builder, Piece, grouped};
use super::statistic::{ANY_TIME, ranks_note};
use super::{MOST_PLOTS, call_name, least_middle_largest, load_name};
use crate::latency::Latency;
use crate::plot::{Dimension, HIGHEST_PERCENT, MOST_LINES, Mark, Plot, Point, Scale};

const TIMES: Dimension = (ANY_TIME, Scale::Log);

fn has_cdf(latencies: &[&Latency]) -> bool {
    latencies.iter().any(|it| !it.cdf.is_empty())
}

impl Builder<'_> {
    /// For each number of workers, at the least size where the most systems have percentiles.
    pub(super) fn tails(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (workers, mut latencies) in self.by_worker_count() {
            latencies.retain(|it| !it.percentiles.is_empty());
            let by_size = grouped(latencies, |it| it.bytes).into_iter();
            let Some((bytes, latencies)) = by_size.min_by_key(|(_, all)| Reverse(all.len())) else {
                continue;
            };
            let pieces = latencies.iter().map(|it| {
                let points = it
                    .percentiles
                    .iter()
                    .map(|&(percent, time)| Point::at(percent, time));
                Piece::of(it, workers, 0.0, points.collect())
            });
            let (x, lines) = (("Percentile", Scale::Percentile), self.lines(pieces, false));
            let mut plot = Plot::of_lines(call_name(bytes, workers), x, TIMES, lines);
            plot.notes.extend(ranks_note(&latencies));
            plots.push(plot);
        }
        plots
    }

    /// For each number of workers, at three sizes. Each system's open loops follow, with a line for
    /// each load that it sustained.
    pub(super) fn cdfs(&mut self) -> Vec<Plot> {
        let closed = self.by_worker_count().into_iter();
        let closed = closed.map(|(workers, all)| ((workers, String::new()), all));
        let sustained = self.open_loop().filter(|it| !it.is_overloaded());
        let open = grouped(sustained, |it| {
            (it.workers, format!(", open loop: {}", it.label))
        });
        let mut plots = Vec::new();
        for ((workers, kind), latencies) in closed.chain(open) {
            let mut by_size = grouped(latencies, |it| it.bytes);
            by_size.retain(|_, latencies| has_cdf(latencies));
            for (bytes, latencies) in least_middle_largest(by_size.into_iter()) {
                plots.push(self.cdf(call_name(bytes, workers) + &kind, workers, &latencies));
            }
            if plots.len() > MOST_PLOTS {
                break;
            }
        }
        plots
    }

    fn cdf(&mut self, title: String, workers: Option<u64>, latencies: &[&Latency]) -> Plot {
        let known = latencies
            .iter()
            .filter(|it| !it.percentiles.is_empty() || !it.cdf.is_empty());
        // A curve has hundreds of points, so none is made for a plot that would be left out.
        let known = known.take(MOST_PLOTS * MOST_LINES + 1);
        let pieces = known.clone().map(|it| {
            let mut piece = Piece::of(it, workers, 0.0, curve(it));
            piece.label = it.load.map_or(piece.label, load_name);
            piece.is_joined = !it.cdf.is_empty();
            piece
        });
        let y = ("Share of calls at or below", Scale::Share);
        let mut plot = Plot::of_lines(title, TIMES, y, self.lines(pieces, false));
        let mut note = "Marks are percentiles. A line ends at its slowest call.".to_owned();
        if known.clone().any(|it| it.cdf.is_empty()) {
            note += " Without a line, only the percentiles are known.";
        }
        plot.notes.push(note);
        plot.notes.extend(ranks_note(latencies));
        plot
    }
}

/// The CDF, with marks at the percentiles.
fn curve(latency: &Latency) -> Vec<Point> {
    // The scale never reaches 100%, so the slowest call is drawn at the share of all the others.
    let others = latency.calls.map_or(0.0, |calls| 1.0 - 1.0 / calls as f64);
    let shares = latency.cdf.iter().map(|&(_, share)| share);
    let top = shares.filter(|&share| share < 1.0).fold(others, f64::max);
    let top = (100.0 * top).min(HIGHEST_PERCENT);
    let line = latency.cdf.iter().map(|&(time, share)| Point {
        mark: Mark::None,
        ..Point::at(time, (100.0 * share).min(top))
    });
    // Of fewer than 100 calls, p99 is only the slowest.
    let is_measured = |percent: f64| latency.cdf.is_empty() || percent <= top + 1e-9;
    let marks = latency
        .percentiles
        .iter()
        .filter(|(percent, _)| is_measured(*percent));
    line.chain(marks.map(|&(percent, time)| Point::at(time, percent)))
        .collect()
}
