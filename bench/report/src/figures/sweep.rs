//! Closed-loop results against size and against workers.

use std::collections::BTreeMap;

use super::builder::{Builder, Piece, grouped};
use super::statistic::{Quantity, TIME};
use super::{WORKERS, and_workers, call_name, least_middle_largest};
use crate::latency::Latency;
use crate::plot::{Dimension, Plot, Scale};

const SIZE: Dimension = ("Size of one rank's vector", Scale::Bytes);

impl Builder<'_> {
    pub(super) fn by_size(&mut self, what: &str, quantity: &Quantity) -> Vec<Plot> {
        let mut plots = Vec::new();
        for (workers, latencies) in self.by_worker_count() {
            let pieces = latencies.iter().map(|it| {
                let point = quantity.point(it.bytes as f64, it);
                Piece::of(it, workers, point.x, vec![point])
            });
            let title = format!("{what}{}", and_workers(workers));
            plots.push(quantity.plot(title, SIZE, self.lines(pieces, false), &latencies));
        }
        plots
    }

    /// At the least, the middle and the largest size at which some system had several worker counts.
    pub(super) fn by_workers(&mut self) -> Vec<Plot> {
        let counted = self.closed_loop().filter(|it| it.workers.is_some());
        let mut by_size = grouped(counted, |it| it.bytes);
        by_size.retain(|_, all| {
            let mut counts = BTreeMap::new();
            let mut swept = all.iter();
            swept.any(|it| *counts.entry(&it.label).or_insert(it.workers) != it.workers)
        });
        let plot = |(bytes, latencies): (u64, Vec<&Latency>)| {
            let pieces = latencies.iter().filter_map(|it| {
                let point = TIME.point(it.workers? as f64, it);
                Some(Piece::of(it, None, point.x, vec![point]))
            });
            TIME.plot(
                call_name(bytes, None),
                WORKERS,
                self.lines(pieces, true),
                &latencies,
            )
        };
        least_middle_largest(by_size.into_iter())
            .map(plot)
            .collect()
    }
}
