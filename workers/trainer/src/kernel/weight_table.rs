//! The weights, the gradients, and the centre and scale of each column.
//!
//! The solver owns this table and lends it to a kernel for each call. The kernel chooses only its
//! layout, so that the fused backward pass and step finds a column's numbers where it needs them.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::simd::Isa;
use crate::Error;
use crate::memory::filled;

/// Subtracted from each stored value. It is the centre of a column that every row stores.
pub(crate) const ORIGIN: usize = 0;
/// The centre of a column that some rows lack, which has no origin.
pub(crate) const SHIFT: usize = 1;
/// One over the root of the column's curvature.
pub(crate) const SCALE: usize = 2;
/// The span of a rare column's steps. It is 0 for a column that every batch steps.
pub(crate) const SPAN: usize = 3;

/// These four follow for each output; see [`field`].
pub(crate) const LIVE: usize = 0;
pub(crate) const SNAPSHOT: usize = 1;
pub(crate) const BATCH_GRADIENT: usize = 2;
pub(crate) const MEAN_GRADIENT: usize = 3;

/// The number of one of an output's fields.
#[inline(always)]
pub(crate) const fn field(output: usize, which: usize) -> usize {
    4 + 4 * output + which
}

/// Keeps a scale, and a weight times a value, within `f32`.
const MAX_SCALE: f64 = 1e30;

/// How the fields are arranged in memory.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// A field's values lie together, padded with zeros to whole cache lines.
    Planes,
    /// A column's fields lie together. Sixteen records of zeros follow the last column.
    Records,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(64))]
pub(crate) struct CacheLine([f32; 16]);

/// Weighted sums of a column's distances from its origin, and of their squares.
pub(crate) struct Moments {
    /// Needed only for centred columns.
    pub first: Vec<f64>,
    pub second: Vec<f64>,
    /// The sum of the weights.
    pub mass: f64,
}

impl Moments {
    pub(crate) fn new(columns: usize, weights: &[f32]) -> Self {
        Self {
            first: vec![0.0; columns],
            second: vec![0.0; columns],
            mass: weights.iter().map(|&weight| f64::from(weight)).sum(),
        }
    }
}

/// One of the three sets of weights that a table holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WeightSet {
    /// The weights that steps change.
    Live,
    /// The live weights as they were when the last epoch ended.
    Snapshot,
    /// The best snapshot so far.
    Best,
}

/// Rows that stand for the curvature of the loss: `Σ weight × x xᵀ` estimates its Hessian.
#[derive(Clone, Copy)]
pub(crate) struct CurvatureSample<'a> {
    pub rows: &'a [u32],
    pub weights: &'a [f32],
}

/// What a kernel needs to choose each column's centre and scale.
pub(crate) struct Curvature<'a> {
    /// Every row.
    pub all: CurvatureSample<'a>,
    /// Fewer rows, which will do for columns that most rows use.
    pub few: CurvatureSample<'a>,
    /// The mean of the stored residuals, one an output.
    pub mean_residual: &'a [f64],
    /// Added to each column's curvature.
    pub l2: f64,
    /// If false, steps stay those of the raw features and the curvature is only recorded.
    pub precondition: bool,
    /// Turns sums over these rows into sums over those of all ranks.
    pub complete: &'a dyn Fn(&mut [f64]),
}

/// A column that is centred, and stepped by every batch.
#[derive(Clone, Copy)]
pub(crate) struct CentredColumn {
    pub column: u32,
    /// [`ORIGIN`] or [`SHIFT`].
    pub centre: usize,
}

pub(crate) struct WeightTable {
    pub isa: Isa,
    pub layout: Layout,
    pub columns: usize,
    pub outputs: usize,
    pub column_stride: usize,
    pub field_stride: usize,
    pub centred: Vec<CentredColumn>,
    pub lines: Vec<CacheLine>,
    /// Outputs × columns, which are padded to whole cache lines like the next.
    pub best: Vec<f32>,
    /// The root of the loss's curvature along each column; 0 for a constant one.
    pub spread: Vec<f32>,
    /// The shard's number for each column, if the table leaves out unused ones.
    pub kept: Option<Vec<u32>>,
    pub shard_columns: usize,
}

impl WeightTable {
    pub(crate) fn new(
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

    /// For a shard that stores every value. Its first row gives the first origins.
    pub(crate) fn dense(
        isa: Isa,
        columns: usize,
        outputs: usize,
        first_row: impl Fn(usize) -> f32,
    ) -> Result<Self, Error> {
        let mut table = Self::new(isa, Layout::Planes, columns, None, outputs)?;
        for column in 0..columns {
            *table.at(column, ORIGIN) = first_row(column);
            table.centred.push(CentredColumn {
                column: column as u32,
                centre: ORIGIN,
            });
        }
        Ok(table)
    }

    /// One field of every column, as long as a padded row. For [`Layout::Planes`].
    #[inline(always)]
    pub(crate) fn plane(&self, field: usize) -> &[f32] {
        &self.values()[field * self.field_stride..][..self.spread.len()]
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.lines)
            + size_of_val(&*self.best)
            + size_of_val(&*self.spread)
            + size_of_val(&*self.centred)
            + self.kept.as_deref().map_or(0, size_of_val)
    }

    #[inline(always)]
    pub(crate) fn values(&self) -> &[f32] {
        let lines: &[[f32; 16]] = zerocopy::transmute_ref!(self.lines.as_slice());
        lines.as_flattened()
    }

    #[inline(always)]
    pub(crate) fn values_mut(&mut self) -> &mut [f32] {
        let lines: &mut [[f32; 16]] = zerocopy::transmute_mut!(self.lines.as_mut_slice());
        lines.as_flattened_mut()
    }

    #[inline(always)]
    pub(crate) fn get(&self, column: usize, field: usize) -> f32 {
        self.values()[column * self.column_stride + field * self.field_stride]
    }

    #[inline(always)]
    pub(crate) fn at(&mut self, column: usize, field: usize) -> &mut f32 {
        let index = column * self.column_stride + field * self.field_stride;
        &mut self.values_mut()[index]
    }

    /// Moves each centre to the column's weighted mean, and sets the scales to suit. Returns the
    /// mass of the rows of all ranks.
    pub(crate) fn recondition(&mut self, mut moments: Moments, curvature: &Curvature<'_>) -> f64 {
        (curvature.complete)(&mut moments.first);
        (curvature.complete)(&mut moments.second);
        (curvature.complete)(std::slice::from_mut(&mut moments.mass));
        for index in 0..self.centred.len() {
            let CentredColumn { column, centre } = self.centred[index];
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

    /// For a table in which every column is centred.
    pub(crate) fn adopt(&mut self, centres: &[f32], scales: &[f32]) {
        for index in 0..self.centred.len() {
            let CentredColumn { column, centre } = self.centred[index];
            let column = column as usize;
            *self.at(column, centre) = centres[column];
            *self.at(column, SCALE) = scales[column];
        }
    }

    /// Visits each weight with its place in outputs × columns, its scale and its mean gradient.
    #[inline]
    pub(crate) fn for_each_weight(
        &mut self,
        mut visit: impl FnMut(usize, f32, &mut f32, &mut f32),
    ) {
        let (columns, outputs) = (self.columns, self.outputs);
        let (across, along) = (self.column_stride, self.field_stride);
        let values = self.values_mut();
        for output in 0..outputs {
            let [live, mean] = [LIVE, MEAN_GRADIENT].map(|which| field(output, which) * along);
            for column in 0..columns {
                let fields = &mut values[column * across..];
                let (head, tail) = fields.split_at_mut(mean);
                let scale = head[SCALE * along];
                visit(
                    output * columns + column,
                    scale,
                    &mut head[live],
                    &mut tail[0],
                );
            }
        }
    }
}
