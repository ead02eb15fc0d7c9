//! The Hessian as a matrix, for up to a few thousand columns. Every rank builds and factors all of
//! it, from a sample of the rows where they are many.

use std::ops::Range;

use super::quadratic::Quadratic;
use crate::Error;
use crate::kernel::Power;
use crate::kernel::simd::{Isa, vectorised};
use crate::linalg::{Cholesky, dot};
use crate::solver::objective::Objective;
use crate::solver::random::SplitMix64;

/// Up to this many unknowns, the classes of a softmax share one block.
const MAX_JOINT: usize = 512;
/// The most entries of all blocks: one of 4,096 unknowns, in 64 MiB.
const MAX_ENTRIES: usize = Cholesky::index(4096, 0);
const ROWS_PER_UNKNOWN: usize = 8;
/// This many multiplications take no time to speak of, so no sample is smaller.
pub(super) const TRIFLE: f64 = 2e7;
/// The rows that are multiplied at a time.
const CHUNK: usize = 128;
/// A column of which the sample has less than this share gets its own diagonal entry.
const MISSED: f64 = 0.01;

/// The Hessian's blocks along its diagonal. Each has some outputs, with all columns and the bias.
#[derive(Clone, Copy)]
pub(super) struct Blocks {
    count: usize,
    outputs: usize,
    /// The columns of all ranks, and one for the bias.
    width: usize,
    rows: usize,
}

impl Blocks {
    /// `None` if they would take too much memory.
    pub(super) fn new(rows: usize, columns: usize, outputs: usize) -> Option<Self> {
        let width = columns + 1;
        let joint = if width * outputs <= MAX_JOINT {
            outputs
        } else {
            1
        };
        let blocks = Self {
            count: outputs / joint,
            outputs: joint,
            width,
            rows,
        };
        (blocks.entries().saturating_mul(blocks.count) <= MAX_ENTRIES).then_some(blocks)
    }

    fn order(self) -> usize {
        self.width * self.outputs
    }

    fn entries(self) -> usize {
        Cholesky::index(self.order(), 0)
    }

    fn sample_rows(self) -> usize {
        let cheap = TRIFLE as usize / (self.entries() * self.count);
        cheap.max(ROWS_PER_UNKNOWN * self.order()).min(self.rows)
    }

    /// The multiplications that it takes to build and factor them.
    pub(super) fn work(self) -> f64 {
        (self.count * self.entries()) as f64 * (self.sample_rows() + self.order() / 3) as f64
    }
}

/// How the columns lie on the ranks.
pub(super) struct ColumnSplit {
    /// One for each rank, or a single one if all have the same columns.
    counts: Vec<usize>,
    /// This rank's columns among those of all.
    mine: Range<usize>,
}

impl ColumnSplit {
    pub(super) fn total(&self) -> usize {
        self.counts.iter().sum()
    }
}

pub(super) struct Factors {
    blocks: Blocks,
    split: ColumnSplit,
    factors: Vec<Cholesky>,
}

impl Factors {
    pub(super) fn solve(
        &self,
        objective: &Objective<'_>,
        gradient: &[f64],
        step: &mut [f64],
    ) -> Result<(), Error> {
        let (outputs, mine) = (objective.job.outputs, &self.split.mine);
        let mut whole = objective.join_columns(gradient, &self.split)?;
        let mut values = vec![0.0; self.blocks.order()];
        for (block, factor) in self.factors.iter().enumerate() {
            let places = || places(self.blocks, block, outputs);
            (values.iter_mut().zip(places())).for_each(|(value, place)| *value = whole[place]);
            factor.solve(&mut values);
            (values.iter().zip(places())).for_each(|(value, place)| whole[place] = *value);
        }
        let (weights, bias) = step.split_at_mut(objective.weights());
        weights.copy_from_slice(&whole[mine.start * outputs..mine.end * outputs]);
        bias.copy_from_slice(&whole[whole.len() - outputs..]);
        Ok(())
    }
}

/// Where each unknown of a block lies in a point of all ranks' columns.
fn places(blocks: Blocks, block: usize, outputs: usize) -> impl Iterator<Item = usize> {
    let own = block * blocks.outputs..(block + 1) * blocks.outputs;
    own.flat_map(move |output| (0..blocks.width).map(move |column| column * outputs + output))
}

impl Objective<'_> {
    pub(super) fn column_split(&self) -> Result<ColumnSplit, Error> {
        let (world, mine) = (self.job.world, self.design.columns());
        let (counts, before) = match self.job.splits_columns() {
            true => (world.allgather(&[mine as u64])?, world.rank),
            false => (vec![mine as u64], 0),
        };
        let counts = Vec::from_iter(counts.into_iter().map(|count| count as usize));
        let start = counts[..before].iter().sum();
        Ok(ColumnSplit {
            mine: start..start + mine,
            counts,
        })
    }

    /// Fills in the numbers of other ranks' columns, which are zeros here.
    fn complete(
        &self,
        split: &ColumnSplit,
        per_column: usize,
        numbers: &mut [f64],
    ) -> Result<(), Error> {
        if !self.job.splits_columns() {
            return Ok(());
        }
        let lengths = Vec::from_iter(split.counts.iter().map(|count| count * per_column));
        self.job.world.allgather_parts(&lengths, numbers)
    }

    /// A point with the columns of all ranks.
    fn join_columns(&self, point: &[f64], split: &ColumnSplit) -> Result<Vec<f64>, Error> {
        let (weights, bias) = point.split_at(self.weights());
        let mut whole = vec![0.0; split.total() * bias.len()];
        whole[split.mine.start * bias.len()..][..weights.len()].copy_from_slice(weights);
        self.complete(split, bias.len(), &mut whole)?;
        whole.extend(bias);
        Ok(whole)
    }

    /// `None` if rounding leaves a block without a factor. `leverages` is as long as the scores.
    pub(super) fn factor(
        &self,
        model: &Quadratic,
        blocks: Blocks,
        free: &[bool],
        leverages: &mut [f64],
    ) -> Result<Option<Factors>, Error> {
        let (outputs, split) = (self.job.outputs, self.column_split()?);
        // A row that has much of some column to itself must not be missed.
        let inverse = |(own, ridge): (&f64, &f64)| 1.0 / (own + ridge).max(1e-200);
        let moments = model.second_moments.iter().zip(&model.ridge);
        if blocks.sample_rows() < blocks.rows {
            let inverses: Vec<_> = moments.map(inverse).collect();
            self.forward(Power::Squared, &inverses, leverages)?;
        }
        let free: Vec<_> = free.iter().map(|&free| f64::from(free)).collect();
        let [free, ridge, moments] = [&free, &model.ridge, &model.second_moments]
            .map(|point| self.join_columns(point, &split));
        let (free, ridge, moments) = (free?, ridge?, moments?);

        let mut factors = Vec::new();
        for block in 0..blocks.count {
            let own = block * blocks.outputs..(block + 1) * blocks.outputs;
            let sample = self.sample(model, blocks, own.clone(), leverages)?;
            let mut lower = self.sum_products(model, blocks, own, &split, sample)?;
            for (unknown, place) in places(blocks, block, outputs).enumerate() {
                let entry = &mut lower[Cholesky::index(unknown, unknown)];
                if *entry < MISSED * moments[place] {
                    *entry = moments[place];
                }
                *entry = (*entry + ridge[place]) * free[place];
            }
            factors.push(Cholesky::new(blocks.order(), &lower));
        }
        let factors = factors.into_iter().collect::<Option<_>>();
        Ok(factors.map(|factors| Factors {
            blocks,
            split,
            factors,
        }))
    }

    /// Some of this rank's rows, drawn by their leverage, and the weight of each in the block.
    fn sample(
        &self,
        model: &Quadratic,
        blocks: Blocks,
        own: Range<usize>,
        leverages: &[f64],
    ) -> Result<Vec<(usize, f64)>, Error> {
        if blocks.sample_rows() == blocks.rows {
            return Ok(self.rows().map(|(_, weight)| weight).enumerate().collect());
        }
        let outputs = self.job.outputs;
        let share = |(row, (_, weight)): (usize, (f64, f64))| {
            let curvatures = &model.curvatures[row * outputs..][..outputs];
            let term = |at| self.loss.hessian(curvatures, at, at) * leverages[row * outputs + at];
            (row, weight, weight * own.clone().map(term).sum::<f64>())
        };
        let shares = self.rows().enumerate().map(share);
        let mut total = [shares.map(|(.., share)| share).sum()];
        self.job.sum_over_rows(&mut total)?;
        let mut random = SplitMix64::new(self.job.settings.seed).branch(self.job.share.row(0));
        let draw = |(row, weight, share): (usize, f64, f64)| {
            let chance = blocks.sample_rows() as f64 * share / total[0];
            (random.unit() < chance).then(|| (row, weight / chance.min(1.0)))
        };
        Ok(self
            .rows()
            .enumerate()
            .map(share)
            .filter_map(draw)
            .collect())
    }

    /// The lower triangle of the loss's Hessian over the sample, for the outputs `own`.
    fn sum_products(
        &self,
        model: &Quadratic,
        blocks: Blocks,
        own: Range<usize>,
        split: &ColumnSplit,
        mut sample: Vec<(usize, f64)>,
    ) -> Result<Vec<f64>, Error> {
        let (outputs, width) = (self.job.outputs, blocks.width);
        let mut lower = self.job.zeros(blocks.entries())?;
        let (mut columns, mut scaled) = (Vec::new(), Vec::new());
        for &(row, factor) in &self.tempered {
            if let Ok(at) = sample.binary_search_by_key(&row, |&(row, _)| row) {
                sample[at].1 *= factor * factor;
            }
        }
        for rows in sample.chunks(CHUNK) {
            columns.clear();
            columns.resize((width - 1) * rows.len(), 0.0);
            for (at, &(row, _)) in rows.iter().enumerate() {
                let place = |column| (split.mine.start + column) * rows.len() + at;
                (self.design).for_each(row, |column, value| columns[place(column)] = value);
            }
            self.complete(split, rows.len(), &mut columns)?;
            columns.resize(width * rows.len(), 1.0);

            for (first, second) in (0..own.len()).flat_map(|a| (0..=a).map(move |b| (a, b))) {
                let curvature = |&(row, weight): &(usize, f64)| {
                    let curvatures = &model.curvatures[row * outputs..][..outputs];
                    weight
                        * self
                            .loss
                            .hessian(curvatures, own.start + first, own.start + second)
                };
                let curvatures: Vec<_> = rows.iter().map(curvature).collect();
                for (column, values) in columns.chunks(rows.len()).enumerate() {
                    scaled.clear();
                    scaled.extend(values.iter().zip(&curvatures).map(|(a, b)| a * b));
                    let start = Cholesky::index(first * width + column, second * width);
                    let length = if first == second { column + 1 } else { width };
                    add_dots(
                        self.job.isa,
                        &mut lower[start..][..length],
                        &scaled,
                        &columns,
                    );
                }
            }
        }
        self.job.sum_over_rows(&mut lower).map(|()| lower)
    }
}

/// Adds to each sum the dot product of `values` with one of the `columns`.
fn add_dots(isa: Isa, sums: &mut [f64], values: &[f64], columns: &[f64]) {
    vectorised!(isa, {
        for (sum, column) in sums.iter_mut().zip(columns.chunks_exact(values.len())) {
            *sum += dot(values, column);
        }
    });
}
