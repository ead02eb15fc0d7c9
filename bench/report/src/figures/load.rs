//! Open-loop results against their offered load.

use super::builder::{Builder, Piece, grouped};
use super::statistic::{ANY_TIME, TIME, bars_notes};
use super::{MOST_PLOTS, call_name};
use crate::latency::{Latency, SUSTAINED};
use crate::plot::{Plot, Point, Scale};

/// Loads that span more than this factor would crowd the start of a linear axis.
const LINEAR_SPAN: f64 = 20.0;

impl Builder<'_> {
    /// For each number of workers and each size.
    pub(super) fn by_load(&mut self) -> Vec<Plot> {
        let groups = grouped(self.open_loop(), |it| (it.workers, it.bytes));
        let plot = |((workers, bytes), latencies): (_, Vec<&Latency>)| {
            let lines = self.lines(latencies.iter().filter_map(|it| piece(it)), false);
            let loads = latencies.iter().filter_map(|it| Some(it.load?.offered));
            let span = loads.clone().fold(0.0, f64::max) / loads.fold(f64::INFINITY, f64::min);
            let scale = if span > LINEAR_SPAN {
                Scale::Log
            } else {
                Scale::Amount
            };
            let x = ("Offered load, calls a second", scale);
            let title = call_name(bytes, workers) + ", open loop";
            let mut plot = Plot::of_lines(title, x, (ANY_TIME, Scale::Log), lines);
            plot.notes = notes(&latencies);
            plot
        };
        groups.into_iter().take(MOST_PLOTS + 1).map(plot).collect()
    }
}

fn piece(latency: &Latency) -> Option<Piece> {
    let load = latency.load?.offered;
    let point = TIME.point(load, latency);
    // Its times grow with the run's length, and would flatten all the others.
    if latency.is_overloaded() {
        let mut piece = Piece::of(latency, None, load, Vec::new());
        piece.cross = Some(point);
        return Some(piece);
    }
    let mut piece = Piece::of(latency, None, load, vec![point]);
    piece.dotted = latency.percentile(99.0).map(|time| Point::at(load, time));
    Some(piece)
}

fn notes(latencies: &[&Latency]) -> Vec<String> {
    let any = |holds: fn(&Latency) -> bool| latencies.iter().any(|it| holds(it));
    let key = [
        (
            any(|it| it.median().is_some()),
            "Filled marks are medians. ",
        ),
        (any(|it| it.median().is_none()), "Hollow marks are means. "),
        (
            any(|it| it.percentile(99.0).is_some()),
            "Dotted lines are p99. ",
        ),
        (true, "A call is timed from when it was due."),
    ];
    let key = key
        .into_iter()
        .filter_map(|(holds, sentence)| holds.then_some(sentence));
    let mut notes = vec![String::from_iter(key)];
    let sustained = latencies.iter().copied().filter(|it| !it.is_overloaded());
    notes.extend(bars_notes(&Vec::from_iter(sustained)));
    if any(Latency::is_overloaded) {
        notes.push(format!(
            "× above the plot: overload. Under {}% of the load was achieved, or the backlog kept growing, so no time is drawn.",
            SUSTAINED * 100.0
        ));
    }
    if any(|it| it.load.is_some_and(|load| load.achieved.is_none())) {
        notes.push("Overload is not marked where a file does not give the achieved load.".into());
    }
    notes
}
