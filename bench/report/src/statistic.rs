//! What a plot shows of a result: its median with the spread of its repeats, or else its mean.

use crate::plot::{Line, Plot, Point, Scale};
use crate::results::Latency;

/// A function of the time of a call.
pub(crate) struct Quantity {
    /// The axis's name where all points are medians, where all are means, and where they are mixed.
    names: [&'static str; 3],
    /// From bytes and µs.
    value: fn(f64, f64) -> f64,
}

pub(crate) const TIME: Quantity = Quantity {
    names: [
        "Median time of a call, µs",
        "Mean time of a call, µs",
        "Time of a call, µs",
    ],
    value: |_, time| time,
};

pub(crate) const RATE: Quantity = Quantity {
    names: [
        "One rank's payload over the median time, Gbit/s",
        "One rank's payload over the mean time, Gbit/s",
        "One rank's payload over the time, Gbit/s",
    ],
    value: |bytes, time| bytes * 8e-3 / time,
};

impl Quantity {
    /// A few stalled calls can double a mean, and so turn a comparison round.
    pub(crate) fn point(&self, x: f64, latency: &Latency) -> Point {
        let value = |time| (self.value)(latency.bytes as f64, time);
        let median = latency.median();
        let spread = median
            .and(latency.spread)
            .filter(|(least, most)| least < most);
        Point {
            x,
            y: value(median.unwrap_or(latency.mean)),
            bar: spread.map(|(least, most)| [value(least), value(most)]),
            is_hollow: median.is_none(),
        }
    }

    /// A plot of such points, which says what they are.
    pub(crate) fn plot(&self, title: String, x: (&'static str, Scale), lines: Vec<Line>) -> Plot {
        let any = |holds: fn(&Point) -> bool| lines.iter().flat_map(|it| &it.points).any(holds);
        let [medians, means, mixed] = self.names;
        let (name, mut notes) = match (any(|it| !it.is_hollow), any(|it| it.is_hollow)) {
            (_, false) => (medians, vec![]),
            (false, true) => (means, vec![]),
            (true, true) => (
                mixed,
                vec!["Filled marks are medians. Hollow ones are means, where no median is known."],
            ),
        };
        if any(|it| it.bar.is_some()) {
            notes.push("Bars span the medians of the repeats.");
        }
        Plot {
            title,
            x,
            y: (name, Scale::Log),
            lines,
            notes,
        }
    }
}
