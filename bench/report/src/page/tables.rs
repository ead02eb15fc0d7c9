//! The page's tables, which have every AllReduce result.

use wiresum_bench_common::format_bytes;

use super::escaped;
use crate::latency::{Breakdown, Latency};
use crate::results::Results;

struct Table<'a> {
    rows: Vec<&'a Latency>,
    /// Each with its heading, and a cell for each row.
    columns: Vec<(String, Vec<Option<String>>)>,
}

impl<'a> Table<'a> {
    /// With the columns that tell results apart.
    fn of(results: &'a Results, is_listed: impl Fn(&Latency) -> bool) -> Table<'a> {
        let rows = results
            .latencies
            .iter()
            .filter(|it| is_listed(it))
            .collect();
        let sources = Vec::from_iter((0..results.sources.len()).map(|it| results.source_name(it)));
        let workers = |it: &Latency| match it.workers {
            Some(workers) if it.oversubscribed => format!("{workers}, oversubscribed"),
            Some(workers) => workers.to_string(),
            None => String::new(),
        };
        Table {
            rows,
            columns: Vec::new(),
        }
        .column("System", |it| Some(it.label.clone()))
        .column("Source", |it| Some(sources[it.source].clone()))
        .column("Workers", |it| Some(workers(it)))
        .column("Size", |it| Some(format_bytes(it.bytes)))
        .column("Offered calls/s", |it| Some(it.load?.offered))
    }

    /// Adds a column, unless it would be empty.
    fn column<T: ToString>(mut self, heading: &str, cell: impl Fn(&Latency) -> Option<T>) -> Self {
        let cells = Vec::from_iter(self.rows.iter().map(|it| Some(cell(it)?.to_string())));
        if cells.iter().any(Option::is_some) {
            self.columns.push((heading.into(), cells));
        }
        self
    }

    fn time(self, heading: &str, time: impl Fn(&Latency) -> Option<f64>) -> Self {
        self.column(heading, |it| Some(format!("{:.2}", time(it)?)))
    }

    fn statistics(mut self) -> Self {
        let mut percents = Vec::from_iter(
            self.rows
                .iter()
                .flat_map(|it| &it.percentiles)
                .map(|it| it.0),
        );
        percents.sort_by(f64::total_cmp);
        percents.dedup();
        self = self.time("Mean", |it| Some(it.mean));
        for percent in percents {
            self = self.time(&format!("p{percent}"), |it| it.percentile(percent));
        }
        let range = |(least, most): (f64, f64)| format!("{least:.2} to {most:.2}");
        self.column("Confidence interval of p50", |it| {
            it.interval().map(|it| range((it.low, it.high)))
        })
        .column("Coverage", |it| {
            Some(format!("{}%", it.interval()?.percent()))
        })
        .column("p50 of the repeats", |it| it.spread.map(range))
    }

    fn html(self, id: &str, heading: &str) -> String {
        if self.rows.is_empty() {
            return String::new();
        }
        let mut html =
            format!("<h2 id=\"{id}\">{heading}</h2>\n<div class=\"table\"><table>\n<tr>");
        html.extend(
            self.columns
                .iter()
                .map(|(heading, _)| format!("<th>{heading}")),
        );
        for row in 0..self.rows.len() {
            let cells = self
                .columns
                .iter()
                .map(|(_, cells)| cells[row].as_deref().unwrap_or(""));
            html += "\n<tr>";
            html.extend(cells.map(|cell| format!("<td>{}", escaped(cell))));
        }
        html + "\n</table></div>\n"
    }
}

pub(super) fn tables(results: &Results) -> String {
    let closed = Table::of(results, |it| it.load.is_none()).statistics();
    let open = Table::of(results, |it| it.load.is_some()).column("Achieved calls/s", achieved);
    [
        closed.html("times", "AllReduce times, in µs"),
        open.statistics()
            .html("open-loop", "Open-loop times, in µs"),
        parts(results).html("parts", "Parts of a call, in µs"),
        runs(results).html("runs", "What was run"),
    ]
    .concat()
}

fn achieved(latency: &Latency) -> Option<String> {
    let state = if latency.is_overloaded() {
        ", overloaded"
    } else {
        ""
    };
    Some(format!("{:.0}{state}", latency.load?.achieved?))
}

fn parts(results: &Results) -> Table<'_> {
    // A software switch can take well under 0.1 µs.
    let fine = |time: f64| format!("{time:.3}");
    let switch = |it: Breakdown| it.switch.map_or("in network".into(), fine);
    let nanoseconds = |time: f64| format!("{time:.1}");
    Table::of(results, |it| it.breakdown.is_some())
        .column("Mean", |it| Some(fine(it.mean)))
        .column("Host", |it| Some(fine(it.breakdown?.host)))
        .column("Network", |it| Some(fine(it.breakdown?.network)))
        .column("Switch", |it| it.breakdown.map(switch))
        .column("Straggler", |it| Some(fine(it.breakdown?.straggler)))
        .column("p50 in the switch", |it| it.details.switch_median.map(fine))
        .column("Timestamps", |it| it.details.timestamps.clone())
        .column("Reading a rank's clock, ns", |it| {
            it.details.clock_ns.map(nanoseconds)
        })
        .column("Reading the switch's, ns", |it| {
            it.details.switch_clock_ns.map(nanoseconds)
        })
}

fn runs(results: &Results) -> Table<'_> {
    let is_described = |it: &Latency| {
        let details = &it.details;
        it.calls
            .or(details.retransmits)
            .or(details.payload_bytes)
            .is_some()
            || !it.repeats.is_empty()
            || details.packets_per_call.is_some()
            || details.algorithm.is_some()
    };
    Table::of(results, is_described)
        .column("Timed calls", |it| it.calls)
        .column("Repeats", |it| Some(it.repeats.len()).filter(|&it| it > 0))
        .column("Retransmits", |it| it.details.retransmits)
        .column("Most payload in a packet, B", |it| it.details.payload_bytes)
        .column("Packets a call", |it| {
            Some((it.details.packets_per_call? * 100.0).round() / 100.0)
        })
        .column("Most packets in flight", |it| it.details.packets_in_flight)
        .column("Algorithm", |it| it.details.algorithm.clone())
}
