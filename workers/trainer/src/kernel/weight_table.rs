//! The weights and all else that a CPU kernel knows about each column, in either layout.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::simd::{Isa, vectorised};
use super::step::Step;
use super::{Curvature, Summary, Version, Weights, snapshot};
use crate::Error;
use crate::archive::Visitor;
use crate::memory::filled;

/// Subtracted from each stored value. It is the centre of a column that every row stores.
pub(super) const ORIGIN: usize = 0;
/// The centre of a column that some rows lack, which has no origin.
pub(super) const SHIFT: usize = 1;
/// One over the root of the column's curvature.
pub(super) const SCALE: usize = 2;
/// The span of a rare column's steps. It is 0 for a column that every batch steps.
pub(super) const SPAN: usize = 3;

/// These four follow for each output; see [`field`].
pub(super) const LIVE: usize = 0;
pub(super) const SNAPSHOT: usize = 1;
pub(super) const BATCH_GRADIENT: usize = 2;
pub(super) const MEAN_GRADIENT: usize = 3;

/// The number of one of an output's fields.
#[inline(always)]
pub(super) const fn field(output: usize, which: usize) -> usize {
    4 + 4 * output + which
}

/// Keeps a scale, and a weight times a value, within `f32`.
const MAX_SCALE: f64 = 1e30;

/// How the fields are arranged in memory.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// A field's values lie together, padded with zeros to whole cache lines.
    Planes,
    /// A column's fields lie together. Sixteen records of zeros follow the last column.
    Records,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
struct CacheLine([f32; 16]);

/// Weighted sums of a column's distances from its origin, and of their squares.
pub(super) struct Moments {
    /// Needed only for centred columns.
    pub first: Vec<f64>,
    pub second: Vec<f64>,
    /// The sum of the weights.
    pub mass: f64,
}

impl Moments {
    pub(super) fn new(columns: usize, weights: &[f32]) -> Self {
        Self {
            first: vec![0.0; columns],
            second: vec![0.0; columns],
            mass: weights.iter().map(|&weight| f64::from(weight)).sum(),
        }
    }
}

/// A column that is centred, and stepped by every batch.
#[derive(Clone, Copy)]
pub(super) struct Centred {
    pub column: u32,
    /// [`ORIGIN`] or [`SHIFT`].
    pub centre: usize,
}

pub(crate) struct Table {
    pub(super) isa: Isa,
    pub(super) layout: Layout,
    pub(super) columns: usize,
    pub(super) outputs: usize,
    pub(super) column_stride: usize,
    pub(super) field_stride: usize,
    pub(super) centred: Vec<Centred>,
    lines: Vec<CacheLine>,
    /// Outputs × columns, which are padded to whole cache lines like the next.
    pub(super) best: Vec<f32>,
    /// The root of the loss's curvature along each column; 0 for a constant one.
    pub(super) spread: Vec<f32>,
    /// The shard's number for each column, if the table leaves out unused ones.
    kept: Option<Vec<u32>>,
    shard_columns: usize,
}

impl Table {
    pub(super) fn new(
        isa: Isa,
        layout: Layout,
        shard_columns: usize,
        kept: Option<Vec<u32>>,
        outputs: usize,
    ) -> Result<Self, Error> {
        let columns = kept.as_ref().map_or(shard_columns, Vec::len);
        let fields = field(outputs, 0);
        let (column_stride, field_stride, length) = match layout {
            Layout::Planes => {
                // An odd number of lines keeps the planes out of each other's cache sets.
                let plane = (columns.div_ceil(16) | 1) * 16;
                (1, plane, plane * fields)
            }
            Layout::Records => (fields, 1, (columns + 16) * fields + 16),
        };
        let padded = columns.next_multiple_of(16);
        Ok(Self {
            isa,
            layout,
            columns,
            outputs,
            column_stride,
            field_stride,
            centred: Vec::new(),
            lines: filled(length.div_ceil(16), CacheLine([0.0; 16]))?,
            best: filled(padded * outputs, 0.0)?,
            spread: filled(padded, 0.0)?,
            kept,
            shard_columns,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.lines)
            + size_of_val(&*self.best)
            + size_of_val(&*self.spread)
            + size_of_val(&*self.centred)
            + self.kept.as_deref().map_or(0, size_of_val)
    }

    #[inline(always)]
    pub(super) fn values(&self) -> &[f32] {
        let lines: &[[f32; 16]] = zerocopy::transmute_ref!(self.lines.as_slice());
        lines.as_flattened()
    }

    #[inline(always)]
    pub(super) fn values_mut(&mut self) -> &mut [f32] {
        let lines: &mut [[f32; 16]] = zerocopy::transmute_mut!(self.lines.as_mut_slice());
        lines.as_flattened_mut()
    }

    #[inline(always)]
    pub(super) fn get(&self, column: usize, field: usize) -> f32 {
        self.values()[column * self.column_stride + field * self.field_stride]
    }

    #[inline(always)]
    pub(super) fn at(&mut self, column: usize, field: usize) -> &mut f32 {
        let index = column * self.column_stride + field * self.field_stride;
        &mut self.values_mut()[index]
    }

    fn weight(&self, version: Version, column: usize, output: usize) -> f32 {
        match version {
            Version::Live => self.get(column, field(output, LIVE)),
            Version::Snapshot => self.get(column, field(output, SNAPSHOT)),
            Version::Best => self.best[output * self.spread.len() + column],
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

    /// Moves each centre to the column's weighted mean, and sets the scales to suit. Returns the
    /// mass of the rows of all ranks.
    pub(super) fn recondition(&mut self, mut moments: Moments, curvature: &Curvature<'_>) -> f64 {
        (curvature.complete)(&mut moments.first);
        (curvature.complete)(&mut moments.second);
        (curvature.complete)(std::slice::from_mut(&mut moments.mass));
        for index in 0..self.centred.len() {
            let Centred { column, centre } = self.centred[index];
            let column = column as usize;
            let mean = moments.first[column] / moments.mass;
            let square = moments.second[column];
            // Rounding makes a difference of less than this meaningless.
            moments.second[column] = (square - mean * moments.first[column]).max(square * 1e-12);
            let mean = mean + f64::from(self.get(column, ORIGIN));
            let new_centre = if curvature.precondition {
                mean as f32
            } else {
                0.0
            };
            if curvature.precondition {
                moments.second[column] += moments.mass * (mean - f64::from(new_centre)).powi(2);
            }
            let old_centre = std::mem::replace(self.at(column, centre), new_centre);
            let distance = f64::from(new_centre) - f64::from(old_centre);
            for (output, residual) in curvature.mean_residual.iter().enumerate() {
                *self.at(column, field(output, MEAN_GRADIENT)) -= (distance * residual) as f32;
            }
        }
        for (column, &measured) in moments.second.iter().enumerate() {
            // A column may be constant in a sample of the rows without being so in all.
            if measured > 0.0 {
                self.spread[column] = measured.sqrt() as f32;
            }
            let total = f64::from(self.spread[column]).powi(2) + curvature.l2;
            let scaled = curvature.precondition && total > 0.0;
            let scale = if scaled {
                (1.0 / total.sqrt()).min(MAX_SCALE)
            } else {
                1.0
            };
            *self.at(column, SCALE) = scale as f32;
        }
        moments.mass
    }
}

impl Weights for Table {
    fn import(&mut self, weights: &[f64], factor: f64) {
        for output in 0..self.outputs {
            for column in 0..self.columns {
                let weight = weights[self.shard_index(column, output)] * factor;
                self.set_all_versions(column, output, weight as f32);
            }
        }
    }

    fn import_live(&mut self, weights: &[f64], factor: f64) {
        for output in 0..self.outputs {
            for column in 0..self.columns {
                let weight = weights[self.shard_index(column, output)] * factor;
                *self.at(column, field(output, LIVE)) = weight as f32;
            }
        }
    }

    fn visit(&mut self, state: &mut Visitor<'_>) {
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

    fn export(&self, version: Version, factor: f64) -> Vec<f32> {
        let mut weights = vec![0.0; self.outputs * self.shard_columns];
        for column in 0..self.columns {
            for output in 0..self.outputs {
                let weight = f64::from(self.weight(version, column, output)) * factor;
                weights[self.shard_index(column, output)] = weight as f32;
            }
        }
        weights
    }

    fn export_used(&self, version: Version, factor: f64) -> Vec<f64> {
        let mut weights = Vec::with_capacity(self.outputs * self.columns);
        for column in 0..self.columns {
            let weight = |output| f64::from(self.weight(version, column, output)) * factor;
            weights.extend((0..self.outputs).map(weight));
        }
        weights
    }

    fn clear_constant_columns(&mut self) {
        for column in 0..self.columns {
            if self.spread[column] == 0.0 {
                (0..self.outputs).for_each(|output| self.set_all_versions(column, output, 0.0));
            }
        }
    }

    fn most_curvature(&self) -> f64 {
        f64::from(self.spread.iter().copied().fold(0.0, f32::max)).powi(2)
    }

    fn loss_shares(&self, l2: f64) -> [f64; 2] {
        let varying = self.spread.iter().filter(|&&spread| spread > 0.0);
        let shares = varying.map(|&spread| 1.0 / (1.0 + l2 / f64::from(spread).powi(2)));
        shares.fold([0.0; 2], |[sum, squares], share| {
            [sum + share, squares + share * share]
        })
    }

    fn centre_scores(&self, version: Version) -> Vec<f64> {
        let score = |output| {
            let terms = self.centred.iter().map(|&Centred { column, centre }| {
                let weight = self.weight(version, column as usize, output);
                f64::from(self.get(column as usize, centre)) * f64::from(weight)
            });
            terms.sum()
        };
        (0..self.outputs).map(score).collect()
    }

    fn take_snapshot(&mut self, keep: bool, step: &Step) -> Summary {
        vectorised!(self.isa, V => { snapshot::take::<V>(self, keep, step) })
    }

    fn recall_best(&mut self, version: Version) {
        let which = match version {
            Version::Live => LIVE,
            Version::Snapshot => SNAPSHOT,
            Version::Best => return,
        };
        for column in 0..self.columns {
            for output in 0..self.outputs {
                *self.at(column, field(output, which)) = self.weight(Version::Best, column, output);
            }
        }
    }

    fn forget_gradient(&mut self) {
        for column in 0..self.columns {
            for output in 0..self.outputs {
                *self.at(column, field(output, MEAN_GRADIENT)) = 0.0;
            }
        }
    }
}
