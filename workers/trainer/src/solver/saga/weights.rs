//! What happens to the weights between epochs.

use super::snapshot::{self, SnapshotSummary};
use crate::archive::StateVisitor;
use crate::kernel::simd::vectorised;
use crate::kernel::weight_table::*;
use crate::kernel::{Step, WeightSet, WeightTable};

impl WeightTable {
    fn weight(&self, version: WeightSet, column: usize, output: usize) -> f32 {
        match version {
            WeightSet::Live => self.get(column, field(output, LIVE)),
            WeightSet::Snapshot => self.get(column, field(output, SNAPSHOT)),
            WeightSet::Best => self.best[output * self.spread.len() + column],
        }
    }

    fn set_all_versions(&mut self, column: usize, output: usize, weight: f32) {
        *self.at(column, field(output, LIVE)) = weight;
        *self.at(column, field(output, SNAPSHOT)) = weight;
        self.best[output * self.spread.len() + column] = weight;
    }

    fn shard_index(&self, column: usize, output: usize) -> usize {
        let column = self
            .kept
            .as_ref()
            .map_or(column, |kept| kept[column] as usize);
        output * self.shard_columns + column
    }

    /// Sets every version to `weights × factor`, given as outputs × the shard's columns.
    pub(crate) fn import(&mut self, weights: &[f64], factor: f64) {
        for output in 0..self.outputs {
            for column in 0..self.columns {
                let weight = weights[self.shard_index(column, output)] * factor;
                self.set_all_versions(column, output, weight as f32);
            }
        }
    }

    /// The same for the live weights alone.
    pub(crate) fn import_live(&mut self, weights: &[f64], factor: f64) {
        for output in 0..self.outputs {
            for column in 0..self.columns {
                let weight = weights[self.shard_index(column, output)] * factor;
                *self.at(column, field(output, LIVE)) = weight as f32;
            }
        }
    }

    /// Saves or restores every bit.
    pub(crate) fn visit(&mut self, state: &mut StateVisitor<'_>) {
        let Self {
            lines,
            best,
            spread,
            isa: _,
            layout: _,
            columns: _,
            outputs: _,
            column_stride: _,
            field_stride: _,
            centred: _,
            kept: _,
            shard_columns: _,
        } = self;
        state.value(&mut **lines);
        state.value(&mut **best);
        state.value(&mut **spread);
    }

    /// A version times `factor`, as outputs × the shard's columns.
    pub(crate) fn export(&self, version: WeightSet, factor: f64) -> Vec<f32> {
        let mut weights = vec![0.0; self.outputs * self.shard_columns];
        for column in 0..self.columns {
            for output in 0..self.outputs {
                let weight = f64::from(self.weight(version, column, output)) * factor;
                weights[self.shard_index(column, output)] = weight as f32;
            }
        }
        weights
    }

    /// The same column by column, and without the columns that it has left out as unused.
    pub(crate) fn export_used(&self, version: WeightSet, factor: f64) -> Vec<f64> {
        let mut weights = Vec::with_capacity(self.outputs * self.columns);
        for column in 0..self.columns {
            let weight = |output| f64::from(self.weight(version, column, output)) * factor;
            weights.extend((0..self.outputs).map(weight));
        }
        weights
    }

    /// Sets the weights of constant columns to zero, which changes no centred score.
    pub(crate) fn clear_constant_columns(&mut self) {
        for column in 0..self.columns {
            if self.spread[column] == 0.0 {
                (0..self.outputs).for_each(|output| self.set_all_versions(column, output, 0.0));
            }
        }
    }

    /// The loss's curvature along the steepest column, as the scales assume it.
    pub(crate) fn most_curvature(&self) -> f64 {
        f64::from(self.spread.iter().copied().fold(0.0, f32::max)).powi(2)
    }

    /// The loss's share of each column's curvature beside `l2`, summed; and its squares, summed.
    pub(crate) fn loss_shares(&self, l2: f64) -> [f64; 2] {
        let varying = self.spread.iter().filter(|&&spread| spread > 0.0);
        let shares = varying.map(|&spread| 1.0 / (1.0 + l2 / f64::from(spread).powi(2)));
        shares.fold([0.0; 2], |[sum, squares], share| {
            [sum + share, squares + share * share]
        })
    }

    /// `centre·w` for each output.
    pub(crate) fn centre_scores(&self, version: WeightSet) -> Vec<f64> {
        let score = |output| {
            let terms = self
                .centred
                .iter()
                .map(|&CentredColumn { column, centre }| {
                    let weight = self.weight(version, column as usize, output);
                    f64::from(self.get(column as usize, centre)) * f64::from(weight)
                });
            terms.sum()
        };
        (0..self.outputs).map(score).collect()
    }

    /// Makes the snapshot the best version if `keep`, then the live weights the snapshot.
    pub(crate) fn take_snapshot(&mut self, keep: bool, step: &Step) -> SnapshotSummary {
        vectorised!(self.isa, V => { snapshot::take::<V>(self, keep, step) })
    }

    /// Overwrites a version with the best one.
    pub(crate) fn recall_best(&mut self, version: WeightSet) {
        let which = match version {
            WeightSet::Live => LIVE,
            WeightSet::Snapshot => SNAPSHOT,
            WeightSet::Best => return,
        };
        for column in 0..self.columns {
            for output in 0..self.outputs {
                *self.at(column, field(output, which)) =
                    self.weight(WeightSet::Best, column, output);
            }
        }
    }

    /// Sets the mean gradient to zero.
    pub(crate) fn forget_gradient(&mut self) {
        for column in 0..self.columns {
            for output in 0..self.outputs {
                *self.at(column, field(output, MEAN_GRADIENT)) = 0.0;
            }
        }
    }
}
