//! Which plots a set of results gives.

use std::collections::{BTreeMap, BTreeSet};

use wiresum_bench_common::format_bytes;

use crate::plot::{Line, MOST_LINES, Plot, Point, Scale};
use crate::results::{Latency, Results, Training};
use crate::statistic::{Quantity, RATE, TIME};

/// The most plots of one kind. The page's table has every time.
const MOST_PLOTS: usize = 24;

const SIZE: (&str, Scale) = ("Size of one rank's vector", Scale::Bytes);
const WORKERS: (&str, Scale) = ("Workers", Scale::Workers);

/// The plots of one kind.
pub(crate) struct Section {
    /// The start of their files' names.
    pub name: &'static str,
    pub heading: &'static str,
    pub plots: Vec<Plot>,
    /// Whether there were more than [`MOST_PLOTS`].
    pub is_cut: bool,
}

/// A point of a line, with the line's label and the place of its source.
type Labelled = ((String, usize), bool, Point);

struct Builder<'a> {
    results: &'a Results,
    styles: BTreeMap<String, usize>,
}

pub(crate) fn sections(results: &Results) -> Vec<Section> {
    let mut builder = Builder {
        results,
        styles: BTreeMap::new(),
    };
    let sections = [
        (
            "latency",
            "Latency against size",
            builder.by_size("AllReduce latency", &TIME),
        ),
        ("workers", "Latency against workers", builder.by_workers()),
        ("tail", "Tail latency", builder.tails()),
        (
            "throughput",
            "Throughput",
            builder.by_size("AllReduce throughput", &RATE),
        ),
        ("scaling", "Scaling of training", builder.scaling()),
        ("objective", "Objective against time", builder.objectives()),
    ];
    let sections = sections.map(|(name, heading, plots)| {
        let mut plots = Vec::from_iter(plots.into_iter().flat_map(split));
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

/// No plot if nothing can be shown, and several if there are too many lines for one.
fn split(mut plot: Plot) -> Vec<Plot> {
    if !plot.trim() {
        return Vec::new();
    }
    let lines = std::mem::take(&mut plot.lines);
    let part = |lines: &[Line]| Plot {
        lines: lines.to_vec(),
        ..plot.clone()
    };
    lines.chunks(MOST_LINES).map(part).collect()
}

fn workers_name(workers: u64) -> String {
    format!("{workers} worker{}", if workers == 1 { "" } else { "s" })
}

fn labelled(latency: &Latency, point: Point) -> Labelled {
    let key = (latency.label.clone(), latency.source);
    (key, latency.published, point)
}

/// Says in each label from how many workers on they shared cores.
fn note_oversubscription(lines: &mut [Line], latencies: &[&Latency], is_swept: bool) {
    let mut shared_from = BTreeMap::new();
    for latency in latencies.iter().filter(|it| it.oversubscribed) {
        if let Some(workers) = latency.workers {
            let least = shared_from.entry(&*latency.label).or_insert(workers);
            *least = workers.min(*least);
        }
    }
    for line in lines {
        // A line's label may have its file's name added.
        let label = &*line.label;
        let without_file = label.rsplit_once(" [").map(|(own, _)| own);
        let found = shared_from.get(label);
        match found.or_else(|| shared_from.get(without_file?)) {
            Some(workers) if is_swept => line.label += &format!(" (oversubscribed from {workers})"),
            Some(_) => line.label += " (oversubscribed)",
            None => {}
        }
    }
}

impl<'a> Builder<'a> {
    fn style(&mut self, label: &str) -> usize {
        let next = self.styles.len();
        *self.styles.entry(label.into()).or_insert(next)
    }

    /// Joins points of one label. Where two files give one label a point at the same place, each
    /// file gets a line of its own.
    fn lines(&mut self, points: impl Iterator<Item = Labelled>) -> Vec<Line> {
        let points = Vec::from_iter(points);
        let (mut sources, mut clashing) = (BTreeMap::new(), BTreeSet::new());
        for ((label, source), _, Point { x, .. }) in &points {
            if *sources.entry((label, x.to_bits())).or_insert(source) != source {
                clashing.insert(label);
            }
        }
        let mut lines = BTreeMap::new();
        for ((label, source), published, point) in &points {
            let label = match clashing.contains(label) {
                true => format!("{label} [{}]", self.results.source_name(*source)),
                false => label.clone(),
            };
            let style = self.style(&label);
            let line = lines.entry((*published, style)).or_insert_with(|| Line {
                label,
                style,
                published: *published,
                points: Vec::new(),
            });
            line.points.push(*point);
        }
        lines.into_values().collect()
    }

    /// For each number of workers, its results and those that belong beside any.
    fn by_worker_count(&self) -> Vec<(String, Vec<&'a Latency>)> {
        let all = &self.results.latencies;
        let count_of = |it: &Latency| it.workers.filter(|_| !it.published);
        let mut counts = BTreeSet::from_iter(all.iter().filter_map(count_of).map(Some));
        if counts.is_empty() {
            counts.insert(None);
        }
        let group = |workers: Option<u64>| {
            let members = all
                .iter()
                .filter(|it| [None, workers].contains(&count_of(it)));
            let name = workers.map(|workers| format!(", {}", workers_name(workers)));
            (name.unwrap_or_default(), members.collect())
        };
        counts.into_iter().take(MOST_PLOTS + 1).map(group).collect()
    }

    fn by_size(&mut self, what: &str, quantity: &Quantity) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (suffix, latencies) in self.by_worker_count() {
            let points = latencies.iter().map(|it| {
                let mut point = labelled(it, quantity.point(it.bytes as f64, it));
                if it.workers.is_none() && !it.published && !suffix.is_empty() {
                    point.0.0 += " (workers not stated)";
                }
                point
            });
            let mut lines = self.lines(points);
            note_oversubscription(&mut lines, &latencies, false);
            plots.push(quantity.plot(format!("{what}{suffix}"), SIZE, lines));
        }
        plots
    }

    /// At the least, the middle and the largest size at which some system had several worker counts.
    fn by_workers(&mut self) -> Vec<Plot> {
        let mut by_size: BTreeMap<u64, Vec<&Latency>> = BTreeMap::new();
        let all = self.results.latencies.iter();
        for latency in all.filter(|it| it.workers.is_some()) {
            by_size.entry(latency.bytes).or_default().push(latency);
        }
        by_size.retain(|_, all| {
            let mut counts = BTreeMap::new();
            let mut swept = all.iter();
            swept.any(|it| *counts.entry(&it.label).or_insert(it.workers) != it.workers)
        });
        let count = by_size.len();
        let chosen = by_size.into_iter().enumerate();
        let chosen = chosen.filter(|(index, _)| [0, count / 2, count - 1].contains(index));
        let plot = |(_, (bytes, latencies)): (_, (u64, Vec<&Latency>))| {
            let points = latencies
                .iter()
                .filter_map(|it| Some(labelled(it, TIME.point(it.workers? as f64, it))));
            let mut lines = self.lines(points);
            note_oversubscription(&mut lines, &latencies, true);
            let title = format!("AllReduce of {}", format_bytes(bytes));
            TIME.plot(title, WORKERS, lines)
        };
        chosen.map(plot).collect()
    }

    /// At the least size that has percentiles, for each number of workers.
    fn tails(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (suffix, mut latencies) in self.by_worker_count() {
            latencies.retain(|it| it.percentiles.iter().any(Option::is_some));
            let Some(bytes) = latencies.iter().map(|it| it.bytes).min() else {
                continue;
            };
            latencies.retain(|it| it.bytes == bytes);
            let points = latencies.iter().flat_map(|it| {
                let times = (0_u8..).zip(it.percentiles);
                times.filter_map(|(place, time)| Some(labelled(it, Point::at(place.into(), time?))))
            });
            let mut lines = self.lines(points);
            note_oversubscription(&mut lines, &latencies, false);
            plots.push(Plot {
                title: format!("AllReduce of {}{suffix}", format_bytes(bytes)),
                x: ("Percentile", Scale::Percentile),
                y: ("Time of a call, µs", Scale::Log),
                lines,
                notes: Vec::new(),
            });
        }
        plots
    }

    fn by_problem(&self) -> BTreeMap<&'a str, Vec<&'a Training>> {
        let mut problems: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for training in &self.results.trainings {
            let name = Some(&*training.problem).filter(|name| !name.is_empty());
            problems
                .entry(name.unwrap_or("Training"))
                .or_default()
                .push(training);
        }
        problems
    }

    fn scaling(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (problem, runs) in self.by_problem() {
            if runs.iter().all(|run| run.workers == runs[0].workers) {
                continue;
            }
            let points = runs.iter().filter_map(|run| {
                let point = Point::at(run.workers as f64, run.samples_per_second?);
                Some(((run.label.clone(), run.source), false, point))
            });
            let (y, lines) = (("Samples a second", Scale::Amount), self.lines(points));
            plots.push(Plot {
                title: problem.into(),
                x: WORKERS,
                y,
                lines,
                notes: Vec::new(),
            });
        }
        plots
    }

    fn objectives(&mut self) -> Vec<Plot> {
        let mut plots = Vec::new();
        // Another penalty has another optimum, so no run borrows one.
        let groups = self.by_problem().into_iter().flat_map(|(problem, runs)| {
            let (bounded, others): (Vec<_>, Vec<_>) =
                runs.into_iter().partition(|run| run.bounds.is_some());
            [(problem, true, bounded), (problem, false, others)]
        });
        for (problem, is_bounded, runs) in groups {
            let height = |run: &Training, objective: f64| match run.bounds {
                Some((start, optimum)) => (objective - optimum) / (start - optimum),
                None => objective,
            };
            let mut sources: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
            for run in &runs {
                sources.entry(&run.label).or_default().insert(run.source);
            }
            let mut lines = Vec::new();
            for run in &runs {
                let mut label = format!("{}, {}", run.label, workers_name(run.workers));
                if sources[&run.label].len() > 1 {
                    label += &format!(" [{}]", self.results.source_name(run.source));
                }
                let point = |&(time, it)| Point::at(time, height(run, it));
                lines.push(Line {
                    style: self.style(&label),
                    label,
                    published: false,
                    points: run.history.iter().map(point).collect(),
                });
            }
            plots.push(Plot {
                title: problem.into(),
                x: ("Seconds, without loading", Scale::Log),
                y: match is_bounded {
                    true => ("Share of the way to the optimum that is left", Scale::Log),
                    false => ("Objective", Scale::Linear),
                },
                lines,
                notes: Vec::new(),
            });
        }
        plots
    }
}
