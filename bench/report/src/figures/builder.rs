//! Grouping results into plots, and joining their points into lines.

use std::collections::{BTreeMap, BTreeSet};

use super::MOST_PLOTS;
use crate::latency::Latency;
use crate::plot::{Line, Pen, Point};
use crate::results::Results;

pub(super) struct Builder<'a> {
    pub results: &'a Results,
    /// Each label's number.
    pens: BTreeMap<String, usize>,
}

/// What one result adds to a line.
pub(super) struct Piece {
    pub label: String,
    source: usize,
    published: bool,
    /// Its workers, if they shared cores.
    oversubscribed: Option<u64>,
    /// Whether it stands beside results of some number of workers, and has none itself.
    lacks_workers: bool,
    /// Where in the line it goes.
    place: f64,
    points: Vec<Point>,
    pub dotted: Option<Point>,
    pub cross: Option<Point>,
    pub is_joined: bool,
}

impl Piece {
    pub fn new(label: String, source: usize, place: f64, points: Vec<Point>) -> Piece {
        Piece {
            label,
            source,
            published: false,
            oversubscribed: None,
            lacks_workers: false,
            place,
            points,
            dotted: None,
            cross: None,
            is_joined: true,
        }
    }

    /// For a plot whose title names these `workers`.
    pub fn of(latency: &Latency, workers: Option<u64>, place: f64, points: Vec<Point>) -> Piece {
        Piece {
            published: latency.published,
            oversubscribed: latency.workers.filter(|_| latency.oversubscribed),
            lacks_workers: workers.is_some() && latency.workers.is_none() && !latency.published,
            ..Piece::new(latency.label.clone(), latency.source, place, points)
        }
    }
}

pub(super) fn grouped<'a, Key: Ord>(
    latencies: impl IntoIterator<Item = &'a Latency>,
    key: impl Fn(&Latency) -> Key,
) -> BTreeMap<Key, Vec<&'a Latency>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for latency in latencies {
        groups.entry(key(latency)).or_default().push(latency);
    }
    groups
}

impl<'a> Builder<'a> {
    pub fn new(results: &'a Results) -> Builder<'a> {
        let pens = BTreeMap::new();
        Builder { results, pens }
    }

    pub fn pen(&mut self, label: &str, published: bool) -> Pen {
        let next = self.pens.len();
        let number = *self.pens.entry(label.into()).or_insert(next);
        Pen { published, number }
    }

    pub fn closed_loop(&self) -> impl Iterator<Item = &'a Latency> + Clone + use<'a> {
        self.results.latencies.iter().filter(|it| it.load.is_none())
    }

    pub fn open_loop(&self) -> impl Iterator<Item = &'a Latency> + use<'a> {
        self.results.latencies.iter().filter(|it| it.load.is_some())
    }

    /// For each number of workers, its closed-loop results and those that belong beside any.
    pub fn by_worker_count(&self) -> Vec<(Option<u64>, Vec<&'a Latency>)> {
        let all = self.closed_loop();
        let count_of = |it: &Latency| it.workers.filter(|_| !it.published);
        let mut counts = BTreeSet::from_iter(all.clone().filter_map(count_of).map(Some));
        if counts.is_empty() {
            counts.insert(None);
        }
        let group = |workers: Option<u64>| {
            let members = all
                .clone()
                .filter(|it| [None, workers].contains(&count_of(it)));
            (workers, members.collect())
        };
        counts.into_iter().take(MOST_PLOTS + 1).map(group).collect()
    }

    /// Adds its file's name to each label under which two files have a piece at one place.
    pub fn tell_apart(&self, pieces: &mut [Piece]) {
        let (mut sources, mut clashing) = (BTreeMap::new(), BTreeSet::new());
        for piece in &*pieces {
            let place = (&piece.label, piece.lacks_workers, piece.place.to_bits());
            if *sources.entry(place).or_insert(piece.source) != piece.source {
                clashing.insert(piece.label.clone());
            }
        }
        for piece in pieces.iter_mut().filter(|it| clashing.contains(&it.label)) {
            piece.label += &format!(" [{}]", self.results.source_name(piece.source));
        }
    }

    /// Joins the pieces of each label. A line `is_swept` if it runs over numbers of workers.
    pub fn lines(&mut self, pieces: impl Iterator<Item = Piece>, is_swept: bool) -> Vec<Line> {
        let mut pieces = Vec::from_iter(pieces);
        self.tell_apart(&mut pieces);
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for piece in pieces {
            let key = (self.pen(&piece.label, piece.published), piece.lacks_workers);
            lines.entry(key).or_default().push(piece);
        }
        let line = |((pen, lacks_workers), pieces): (_, Vec<Piece>)| {
            let remark = match pieces.iter().filter_map(|it| it.oversubscribed).min() {
                Some(workers) if is_swept => &format!(" (oversubscribed from {workers})"),
                Some(_) => " (oversubscribed)",
                None if lacks_workers => " (workers not stated)",
                None => "",
            };
            Line {
                label: format!("{}{remark}", pieces[0].label),
                pen,
                dotted: pieces.iter().filter_map(|it| it.dotted).collect(),
                crosses: pieces.iter().filter_map(|it| it.cross).collect(),
                is_joined: pieces[0].is_joined,
                points: pieces.into_iter().flat_map(|it| it.points).collect(),
            }
        };
        lines.into_iter().map(line).collect()
    }
}
