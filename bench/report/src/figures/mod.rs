//! Which plots a set of results gives. Each kind has a line in [`sections`].

mod breakdown;
mod builder;
mod distribution;
mod load;
mod statistic;
mod sweep;
mod training;

use wiresum_bench_common::format_bytes;

use crate::latency::Load;
use crate::plot::{Dimension, Plot, Scale, number};
use crate::results::Results;
use builder::Builder;
use statistic::{RATE, TIME};

/// The most plots of one kind. The page's tables have every time.
const MOST_PLOTS: usize = 24;

const WORKERS: Dimension = ("Workers", Scale::Workers);

/// The plots of one kind.
pub(crate) struct Section {
    /// The start of their files' names.
    pub name: &'static str,
    pub heading: &'static str,
    pub plots: Vec<Plot>,
    /// Whether there were more than [`MOST_PLOTS`].
    pub is_cut: bool,
}

pub(crate) fn sections(results: &Results) -> Vec<Section> {
    let mut builder = Builder::new(results);
    #[rustfmt::skip]
    let sections = [
        ("latency", "Latency against size", builder.by_size("AllReduce latency", &TIME)),
        ("workers", "Latency against workers", builder.by_workers()),
        ("load", "Latency against load", builder.by_load()),
        ("breakdown", "Where a call's time goes", builder.breakdowns()),
        ("tail", "Tail latency", builder.tails()),
        ("cdf", "Distribution of latency", builder.cdfs()),
        ("throughput", "Throughput", builder.by_size("AllReduce throughput", &RATE)),
        ("scaling", "Scaling of training", builder.scaling()),
        ("objective", "Objective against time", builder.objectives()),
    ];
    let sections = sections.map(|(name, heading, plots)| {
        let mut plots = Vec::from_iter(plots.into_iter().flat_map(Plot::split));
        let is_cut = plots.len() > MOST_PLOTS;
        plots.truncate(MOST_PLOTS);
        Section {
            name,
            heading,
            plots,
            is_cut,
        }
    });
    sections
        .into_iter()
        .filter(|it| !it.plots.is_empty())
        .collect()
}

fn workers_name(workers: u64) -> String {
    format!("{workers} worker{}", if workers == 1 { "" } else { "s" })
}

/// For a title: the number of workers, if it is known.
fn and_workers(workers: Option<u64>) -> String {
    let name = workers.map(|workers| format!(", {}", workers_name(workers)));
    name.unwrap_or_default()
}

fn load_name(load: Load) -> String {
    format!("{} calls/s", number(load.offered))
}

fn call_name(bytes: u64, workers: Option<u64>) -> String {
    format!(
        "AllReduce of {}{}",
        format_bytes(bytes),
        and_workers(workers)
    )
}

fn least_middle_largest<T>(all: impl ExactSizeIterator<Item = T>) -> impl Iterator<Item = T> {
    let count = all.len();
    let is_chosen = move |index| [0, count / 2, count - 1].contains(&index);
    all.enumerate()
        .filter_map(move |(index, it)| is_chosen(index).then_some(it))
}
